"""The product outside its checkout: installed in a path with a space, and run by a user who is not root."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from fraud_models.toolchain import java_home, spark_jars
from tests.fraud_models.bundle.kept import FOLDER, KINDS, ROWS
from tests.servers import serving

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
AS_USER = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
PIP_OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation", "--quiet"]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=1200, **options)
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


def make_environment(folder, needed):
    """With these packages of our own environment, and no others."""
    assert not needed & {"tabfraud", "pytest", "scikit-learn"}
    run(open_python(), "-m", "venv", "--without-pip", folder)
    (packages,), ours = folder.glob("lib/python*/site-packages"), Path(sysconfig.get_path("purelib"))
    copy = os.link if ours.stat().st_dev == folder.stat().st_dev else shutil.copy2
    for file in {file for name in needed | {"pip", "setuptools"} for file in metadata.files(name)}:
        if file.parts[0] != ".." and (ours / file).exists():
            (packages / file).parent.mkdir(parents=True, exist_ok=True)
            copy(ours / file, packages / file)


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

        make_environment(place / "venv", {name for name, _ in dependencies("tabfraud", "", set())})
        yield place


def test_git_and_a_wheel_install_the_same_files_and_the_demo_runs(place):
    pip, installed = [place / "venv/bin/python", "-m", "pip"], []
    run(*pip, "wheel", *PIP_OFFLINE, "--wheel-dir", place, place / "project")
    for requirement in (f"git+{(place / 'project').as_uri()}", *place.glob("tabfraud-*.whl")):
        run(*pip, "install", *PIP_OFFLINE, "--force-reinstall", requirement)
        installed.append(run(*pip, "show", "--files", "tabfraud"))
    from_git, from_wheel = installed
    assert from_git == from_wheel
    assert "py.typed" in from_wheel

    home = place / "home"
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
    short = ["seeds=1", "search.trials=4", "pretrain.epochs=1", "finetune.epochs=1", "refit=false"]
    command = [place / "venv/bin/tabfraud", "demo", *(f"--set={each}" for each in short)]
    printed = run(*command, cwd=home, env=environment, **AS_USER)

    assert printed.endswith(f"Report: {home}/runs/demo/report.html\n")
    results = json.loads((home / "runs/demo/results.json").read_text())
    assert len(results["models"]) == 5
    assert max(model["test_ap"] for model in results["models"]) > 3 * results["test"]["fraud_rate"]
    assert (home / "runs/demo/report.html").stat().st_uid != 0
    assert f"Jobs: {place}/venv/" in run(command[0], "setup", env=environment, **AS_USER)


WITH_HISTORY = """
import json, sys, pyarrow.parquet as pq
from fraud_models.data.derived.derivation import Derivation
from fraud_models.data.history.store import Store
from fraud_models.bundle.recording import Recorder

history = Derivation.from_json(json.load(open("derived.json"))).history
store, payment = Store(history, "history.sqlite"), pq.read_table("log.parquet").to_pylist()[-1]
assert Recorder(store).payment(payment | {history.id: "new", history.time: "2024-06-01T00:00:00Z"})
later = history.payments(pq.read_table("log.parquet")[-1:].to_batches()[0])
print(json.dumps(store.measure(history.lookups, later._replace(time=later.time * 0 + 1717203600e6)).tolist()))
"""


def test_the_install_for_scoring_scores_serves_and_keeps_history(place, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    full, small = (
        set(tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"]["dependencies"])
        for folder in (".", "infra/scoring")
    )
    assert small < full
    named = {canonicalize_name(Requirement(each).name) for each in small}
    needed = named | {name for each in named for name, _ in dependencies(each, "", set())}
    assert not needed & {"pyspark", "ray", "torch", "numba", "pandas"}
    make_environment(place / "small", needed)
    python, program = place / "small/bin/python", place / "small/bin/tabfraud"
    run(python, "-m", "pip", "install", *PIP_OFFLINE, place / "project/infra/scoring")

    for kind in KINDS:
        with serving(FOLDER / kind, tmp_path / "log", program=program) as server:
            scores = [each["score"] for each in server.post("/score", ROWS.to_pylist())[1]]
        np.testing.assert_allclose(scores, ROWS[f"{kind}_score"], atol=1e-5)
    assert "Scored 120" in run(
        program, "score", FOLDER / "trees", FOLDER / "rows.csv", "-o", tmp_path / "out.csv"
    )
    refused = subprocess.run([program, "run", "any.yaml"], capture_output=True, text=True)
    assert (refused.returncode, "the install for scoring" in refused.stderr) == (2, True), refused.stderr

    compiled, plain = (
        json.loads(
            run(each, "-c", WITH_HISTORY, cwd=shutil.copytree(FOLDER.parent / "store_1", tmp_path / str(i)))
        )
        for i, each in enumerate((sys.executable, python))
    )
    assert np.nansum(compiled) > 0
    np.testing.assert_allclose(plain, compiled, rtol=1e-6)
