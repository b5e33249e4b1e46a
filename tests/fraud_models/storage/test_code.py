"""Which change makes which stage stale."""

import shutil

import pytest

from fraud_models.config.models import MODELS
from fraud_models.storage import code

MODULES = {
    "tables": "spark_jobs.build_tables",
    "trees": MODELS["lgbm-cg"].learner.rpartition(".")[0],
    "networks": MODELS["ft-small"].learner.rpartition(".")[0],
}


@pytest.fixture
def stale_after(tmp_path, monkeypatch):
    for package in ("fraud_models", "spark_jobs", "ray_jobs"):
        shutil.copytree(code.ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(code, "ROOT", tmp_path)

    def versions():
        stages = {name: code.module_version.__wrapped__(module) for name, module in MODULES.items()}
        return stages | {"report": code.code_version.__wrapped__()}

    def stale_after(change):
        before = versions()
        change()
        return {name for name, version in versions().items() if version != before[name]}

    return stale_after


@pytest.mark.parametrize(
    ("file", "stale"),
    [
        ("report/templates/style.css", set()),
        ("cli/app.py", set()),
        ("learners/trees/boosting.py", {"trees"}),
        ("learners/networks/training/hardware.py", {"networks"}),
        ("data/selection/classifier.py", {"tables"}),
    ],
)
def test_an_edit(stale_after, tmp_path, file, stale):
    edited = tmp_path / "fraud_models" / file
    assert stale_after(lambda: edited.write_text(edited.read_text() + "\n")) == {"report", *stale}


def test_an_upgrade(stale_after, monkeypatch):
    def upgrade(library, version):
        installed = code.version
        return lambda: monkeypatch.setattr(
            code, "version", lambda n: version if n == library else installed(n)
        )

    assert stale_after(upgrade("torch", code.version("torch").partition("+")[0] + "+cpu")) == set()
    assert stale_after(upgrade("torch", "99")) == {"networks"}
    assert "trees" in stale_after(upgrade("lightgbm", "99"))
