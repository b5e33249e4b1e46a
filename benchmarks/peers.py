"""Peers that need an environment of their own. Each is installed on first use, in `runs/peers`."""

import os
import shutil
import subprocess
from pathlib import Path

FOLDER = Path(os.environ.get("TABFRAUD_PEERS", "runs/peers")).resolve()
PYTHON = "python3.11"  # that of the release. AutoGluon has no build for 3.14 either
RELEASE = "69ba3da"  # 0.3.0


def autogluon() -> Path:
    """Its Python. With a later plum, fastai's network fails, and AutoGluon goes on without it."""
    return (
        _installed("autogluon", "autogluon.tabular[lightgbm,catboost,fastai]==1.6.*", "plum-dispatch<2.6")
        / "python"
    )


def release() -> Path:
    """The `tabfraud` command of release 0.3.0, with the libraries that it was released with."""
    if not (source := FOLDER / RELEASE).exists():
        subprocess.run(
            ["git", "clone", "--quiet", "--no-checkout", Path(__file__).parents[1], source], check=True
        )
        subprocess.run(["git", "-C", source, "checkout", "--quiet", RELEASE], check=True)
    scripts = _installed("release", f"--constraint={source}/constraints.txt", f"--editable={source}")
    subprocess.run([scripts / "tabfraud", "setup"], check=True, stdout=subprocess.DEVNULL, env=environment())
    return scripts / "tabfraud"


def environment() -> dict[str, str]:
    """A peer must not find this checkout's code, and release 0.3.0 left ONNX Runtime's telemetry on."""
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {
        "ORT_DISABLE_TELEMETRY": "1"
    }


def _installed(name: str, *requirements: str) -> Path:
    if not (done := FOLDER / name / "installed").exists():
        shutil.rmtree(done.parent, ignore_errors=True)
        subprocess.run([PYTHON, "-m", "venv", done.parent], check=True)
        subprocess.run(
            [done.parent / "bin/pip", "install", "--quiet", *requirements], check=True, env=environment()
        )
        done.touch()
    return done.parent / "bin"
