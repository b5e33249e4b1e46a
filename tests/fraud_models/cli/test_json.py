import json
import shutil
from importlib.metadata import version

import pytest
from typer.main import get_command

from fraud_models import load_bundle
from fraud_models.cli.app import app, main
from tests.fraud_models.bundle.kept import FOLDER
from tests.support import tabfraud


@pytest.fixture
def outcome(monkeypatch, capfd, tmp_path):
    """Runs a command in this process. All of its standard output must be one object."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def outcome(*arguments):
        monkeypatch.setattr("sys.argv", ["tabfraud", *map(str, arguments), "--json"])
        with pytest.raises(SystemExit) as stopped:
            main()
        found = json.loads(capfd.readouterr().out, parse_constant=pytest.fail)
        assert (found["command"], found["exit_status"]) == (arguments[0], stopped.value.code)
        assert found["ok"] == (found["error"] is None) == (stopped.value.code == 0)
        return found

    return outcome


def test_the_version_is_the_packages():
    assert tabfraud("--version").stdout == f"tabfraud {version('tabfraud')}\n"


def test_every_command_takes_it():
    for command in get_command(app).commands.values():
        assert any("--json" in option.opts for option in command.params), command.name


def test_commands_without_a_run(outcome):
    scored = outcome("score", FOLDER / "trees", FOLDER / "rows.csv", "-o", "out.csv")
    assert (scored["rows"], scored["release"]) == (120, load_bundle(FOLDER / "trees").release)
    assert outcome("drift", FOLDER / "trees", FOLDER / "rows.csv")["drifted"] is False
    assert outcome("simulate", "log.csv", "--raw-log", "--rows=3000")["ok"]
    assert outcome("init", "log.csv", "--label=is_fraud")["guessed"]["time"] == "ts"
    assert "no earlier model" in outcome("rollback", "tabfraud.yaml")["error"]
    assert outcome("score", "--no-such-option")["exit_status"] == 2


def test_commands_on_a_run(outcome, finished, tmp_path):
    workdir = shutil.copytree(finished.config.workdir, tmp_path / "run")
    config = [f"{finished.config.workdir}.yaml", f"--set=workdir={workdir}"]
    reported, results = outcome("report", *config), json.loads((workdir / "results.json").read_text())
    assert [each["test_ap"] for each in reported["leaderboard"][:-1]] == [
        m["test_ap"] for m in results["models"]
    ]
    assert (reported["name"], reported["release"]) == (
        results["recommended"],
        load_bundle(reported["model"]).release,
    )
    assert outcome("export", *config, "lgbm-cg", "-o", workdir / "model")["name"] == "lgbm-cg"
    assert outcome("rollback", *config)["release"] == reported["release"]
    assert outcome("erase", *config, "--id=nobody")["not_found"] == 1
