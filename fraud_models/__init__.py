"""Fraud models under selection bias: everything that needs neither Spark nor Ray."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fraud_models.bundle.bundle import load_bundle

__all__ = ["load_bundle"]


def __getattr__(name: str) -> Any:
    """Imports the scoring API on first use, so that the command line starts at once."""
    if name != "load_bundle":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from fraud_models.bundle.bundle import load_bundle

    return load_bundle
