"""Fraud models under selection bias: everything that needs neither Spark nor Ray."""

import os
import sys
import warnings
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fraud_models.errors import HistoryWarning, InputError, StoreError

if TYPE_CHECKING:
    from fraud_models.api import Result, run
    from fraud_models.bundle.bundle import load_bundle

__version__ = "0.4.0"
__all__ = ["HistoryWarning", "InputError", "Result", "StoreError", "load_bundle", "run"]
_MODULES = {"load_bundle": "bundle.bundle", "run": "api", "Result": "api"}

# ONNX Runtime reports to its maker unless this is set when it is imported. It is set here because every
# process of ours passes through, and torch's exporter may import the runtime before any scorer does.
if "onnxruntime" in sys.modules and os.environ.get("ORT_DISABLE_TELEMETRY") != "1":
    warnings.warn(
        "onnxruntime was imported before fraud_models, so it may already be sending telemetry. "
        "Import fraud_models first, or set ORT_DISABLE_TELEMETRY=1.",
        stacklevel=2,
    )
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def __getattr__(name: str) -> Any:
    """Imports the API on first use, so that the command line starts at once."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
