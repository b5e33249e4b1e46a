"""The product outside its checkout: installed in a path with a space, and run by a user who is not root."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from fraud_models.toolchain import java_home, spark_jars

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
AS_USER = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
PIP_OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation", "--quiet"]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=400, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def open_python():
    """One of this version that the user may run: root's own may lie in its home."""
    for python in (Path(sys.executable).resolve(), Path(f"/usr/bin/python3.{sys.version_info.minor}")):
        if python.exists() and (not AS_USER or all(folder.stat().st_mode & 1 for folder in python.parents)):
            return python
    pytest.skip("No Python here can be run by another user.")


def dependencies(name, extra, found):
    """All that installing `name[extra]` brings, each as such a pair."""
    for needed in map(Requirement, metadata.requires(name) or []):
        if not needed.marker or needed.marker.evaluate({"extra": extra}):
            for pair in {(canonicalize_name(needed.name), each) for each in ("", *needed.extras)} - found:
                found.add(pair)
                dependencies(*pair, found)
    return found


@pytest.fixture(scope="module")
def place():
    """With a copy of the project in git, and an environment that has only its dependencies."""
    with tempfile.TemporaryDirectory(prefix="with space ") as name:
        place = Path(name)
        place.chmod(0o755)
        local = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "runs", "build")
        shutil.copytree(ROOT, place / "project", ignore=local)
        git = ["git", "-C", place / "project", "-c", "user.name=test", "-c", "user.email=test@localhost"]
        for step in (["init"], ["add", "."], ["commit", "-m", "All"]):
            run(*git, *step)

        run(open_python(), "-m", "venv", "--without-pip", place / "venv")
        (packages,) = place.glob("venv/lib/python*/site-packages")
        ours = Path(sysconfig.get_path("purelib"))
        copy = os.link if ours.stat().st_dev == place.stat().st_dev else shutil.copy2
        needed = {"pip", "setuptools"} | {name for name, _ in dependencies("tabfraud", "", set())}
        assert not needed & {"tabfraud", "pytest", "scikit-learn"}
        for file in {file for name in needed for file in metadata.files(name)}:
            if file.parts[0] != ".." and (ours / file).exists():
                (packages / file).parent.mkdir(parents=True, exist_ok=True)
                copy(ours / file, packages / file)
        yield place


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_demo_runs(place, origin):
    pip = [place / "venv/bin/python", "-m", "pip"]
    requirement = f"git+{(place / 'project').as_uri()}"
    if origin == "wheel":
        run(*pip, "wheel", *PIP_OFFLINE, "--wheel-dir", place, place / "project")
        (requirement,) = place.glob("tabfraud-*.whl")
    run(*pip, "install", *PIP_OFFLINE, "--force-reinstall", requirement)

    home = place / f"home of {origin}"
    (home / "cache/jars").mkdir(parents=True)
    for jar in spark_jars():
        shutil.copy(jar, home / "cache/jars")
    for path in [home, *home.rglob("*")] if AS_USER else []:
        os.chown(path, AS_USER["user"], AS_USER["group"])
    environment = {
        "PATH": "/usr/bin:/bin",
        "HOME": home,
        "TABFRAUD_CACHE": home / "cache",
        "JAVA_HOME": java_home(),
    }
    short = ["seeds=1", "search.trials=4", "pretrain.epochs=1", "finetune.epochs=1"]
    command = [place / "venv/bin/tabfraud", "demo", *(f"--set={each}" for each in short)]
    printed = run(*command, cwd=home, env=environment, **AS_USER)

    assert printed.endswith(f"Report: {home}/runs/demo/report.html\n")
    results = json.loads((home / "runs/demo/results.json").read_text())
    assert len(results["models"]) == 5
    assert max(model["test_ap"] for model in results["models"]) > 3 * results["test"]["fraud_rate"]
    assert (home / "runs/demo/report.html").stat().st_uid != 0
    assert f"Jobs: {place}/venv/" in run(command[0], "setup", env=environment, **AS_USER)
