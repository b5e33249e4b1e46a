"""Versions of the code, so that a stage is stale exactly when something that can change it has changed."""

import hashlib
import re
from collections.abc import Iterable
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from fraud_models import __version__

ROOT = Path(__file__).parents[2]
_PACKAGES = ("fraud_models", "spark_jobs", "ray_jobs")
_SOURCE = (".py", ".j2", ".css")
# Those whose upgrade can change a stored number. Each is installed under the name that it is imported by.
_LIBRARIES = {"lightgbm", "numba", "numpy", "onnx", "pyarrow", "pyspark", "scipy", "tabm", "torch"}
_IMPORT = re.compile(r"^ *(?:from ([\w.]+) import (\w[\w, ]*)?|import ([\w.]+))", re.MULTILINE)


@cache
def code_version() -> str:
    """The release, and a digest of all its source."""
    files = (file for package in _PACKAGES for file in (ROOT / package).rglob("*") if file.suffix in _SOURCE)
    return f"{__version__}+{_digest(files)}"


@cache
def module_version(module: str) -> str:
    """A digest of a module and of all of ours that it imports, then the versions of the libraries that they use."""
    files, libraries, waiting = set(), set(), [module]
    while waiting:
        name = waiting.pop()
        libraries |= {name.partition(".")[0]} & _LIBRARIES
        if (file := ROOT / f"{name.replace('.', '/')}.py") not in files and file.is_file():
            files.add(file)
            for package, names, plain in _IMPORT.findall(file.read_text()):
                waiting += [plain or package, *(f"{package}.{each}" for each in names.split(", ") if each)]
    return " ".join([_digest(files), *map(_library_version, sorted(libraries))])


def _digest(files: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(files))).hexdigest()[:12]


def _library_version(name: str) -> str:
    """Without the build, such as torch's +cpu, which differs between the nodes of one cluster."""
    try:
        return f"{name}=={version(name).partition('+')[0]}"
    except PackageNotFoundError:  # a Spark cluster brings its own pyspark
        return name
