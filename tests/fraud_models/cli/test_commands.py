import os
import sys
from pathlib import Path

import pandas as pd
import pytest

from fraud_models import toolchain
from fraud_models.cli.app import main
from fraud_models.config.load import load_config
from fraud_models.errors import TabfraudError
from fraud_models.progress import Event, parse, say
from fraud_models.storage.location import Location
from fraud_models.storage.lock import TREES, exclusive
from tests.support import ROLES, configure


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `tabfraud` in this process, in a fresh folder, and gives its exit status and all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def command(line):
        monkeypatch.setattr(sys, "argv", ["tabfraud", *line.split()])
        with pytest.raises(SystemExit) as end:
            main()
        return end.value.code, "".join(capsys.readouterr())

    return command


@pytest.mark.parametrize("name", ["t.parquet", "t.csv"])
def test_init_finds_the_roles_in_simulated_traffic(command, name):
    assert command(f"simulate {name} --rows 500 --features 6 --truth truth.csv")[0] == 0
    assert command(f"init {name} --label is_fraud --entity customer")[0] == 0
    data = load_config("tabfraud.yaml").data
    assert data.model_dump(mode="json", include=set(ROLES)) == ROLES
    assert data.source == os.path.realpath(name)
    assert pd.read_csv("truth.csv").columns.tolist() == ["txn", "true_fraud"]
    assert command(f"init {name} --label is_fraud")[0] == 2  # it never replaces a configuration


def test_init_quotes_odd_names_and_points_out_undeclared_labels(command):
    pd.DataFrame({"#state:[x]": ["bad", "fine"], "line\nbreak": [1, 2]}).to_csv("t.csv", index=False)
    status, printed = command("init t.csv --label #state:[x] --positive bad")
    assert (status, load_config("tabfraud.yaml").data.label) == (0, "#state:[x]")
    assert "cannot run yet" in printed
    assert "holds 'fine'" in printed


def test_init_guesses_beside_an_outcomes_table_and_asks_only_what_it_cannot_know(command):
    times = ["11/7/2017 9:30", "12/7/2017 10:05", "13/7/2017 0:00"]
    rows = pd.DataFrame(
        {"ref": ["a", "b", "c"], "at": times, "x": 1, "action": ["Approve", "deny", "review"]}
    )
    rows.to_csv("t.csv", index=False)
    rows[["ref", "at"]][:1].to_csv("o.csv", index=False)
    line = "init t.csv --set data.outcomes.source=o.csv --set data.outcomes.known_at=at"
    line += " --set data.outcomes.unlisted=genuine --set data.label_delay=9d"
    status, printed = command(line)
    data = load_config("tabfraud.yaml").data
    assert (status, data.id, data.time, data.time_format) == (0, "ref", "at", "d/M/yyyy H:mm")
    assert (data.blocked, data.blocked_values, data.allowed_values) == ("action", ("deny",), ("approve",))
    assert "Guessed data.blocked_values: [deny]" in printed
    assert "holds 'review'" in printed
    assert "Check it, then" in command(f"{line} --blocked-value deny --blocked-value review -o b.yaml")[1]

    rows[:2].to_csv("t.csv", index=False)
    assert 'fit "d/M/yyyy H:mm" or "M/d/yyyy H:mm"' in command(f"{line} -o c.yaml")[1]


@pytest.mark.parametrize("verb", ["run", "prepare", "backtest", "update --as-of 2024-03-01"])
def test_faults_of_the_first_rows_come_at_once_and_before_spark(command, tmp_path, verb):
    pd.DataFrame({"y": ["bad", "0"], "at": "soon", "x": [1, 2]}).to_parquet("traffic.parquet")
    configure(".", {"label": "y", "time": "at", "label_delay": "0"})
    status, printed = command(f"{verb} run.yaml")
    assert status == 2
    assert all(each in printed for each in ("2 things", "'bad'", "'soon'"))
    assert not list(tmp_path.rglob("spark.log"))


def test_init_knows_names_in_camel_case(command):
    pd.DataFrame({"y": [0, 1], "isBlocked": [0, 1], "inControlGroup": [1, 1], "x": [1, 2]}).to_csv("t.csv")
    assert command("init t.csv --label y")[0] == 0
    data = load_config("tabfraud.yaml").data
    assert (data.blocked, data.control_group) == ("isBlocked", "inControlGroup")


def test_init_takes_no_amount_for_an_id_and_asks_which_of_two_times(command):
    days = ["2024-01-01", "2024-01-02"]
    columns = {"y": [0, 1], "transaction_amount": [1.5, 2], "parental_control": [0, 1], "txn_id": ["a", "b"]}
    pd.DataFrame(columns | {"shipped": days, "bought": days}).to_csv("t.csv", index=False)
    assert "--time" in command("init t.csv --label y")[1]
    assert command("init t.csv --label y --time bought")[0] == 0
    data = load_config("tabfraud.yaml").data
    assert (data.id, data.time, data.control_group) == ("txn_id", "bought", None)


def test_simulate_lays_bias_over_a_labelled_table(command, traffic):
    source = traffic.to_pandas().drop(
        columns=["is_fraud", "in_cg", "was_blocked", "incumbent_score", "customer"]
    )
    source.rename(columns={"true_fraud": "y"}).sample(frac=1, random_state=0).to_parquet("traffic.parquet")
    configure(".", {"label": "y", "id": "txn", "time": "ts"})
    assert command("simulate out.parquet --over run.yaml --block-rate 0.1 --truth truth.parquet")[0] == 0
    out, kept = pd.read_parquet("out.parquet"), source[1200:].reset_index(drop=True)
    assert out.txn.tolist() == kept.txn.tolist()
    assert pd.read_parquet("truth.parquet").true_fraud.tolist() == kept.true_fraud.tolist()
    assert out.y.isna().tolist() == (out.was_blocked & ~out.in_cg).tolist()
    assert (out.was_blocked.mean(), out.in_cg.mean()) == pytest.approx((0.1, 0.05), abs=0.001)
    assert kept.true_fraud[out.was_blocked].mean() > 3 * kept.true_fraud.mean()
    assert command("simulate traffic.parquet --over run.yaml")[0] == 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run absent.yaml", "no configuration file"),
        ("run run.yaml --set data.source=absent.csv", "absent.csv"),
        ("run run.yaml --set data.label=is_frod", "Did you mean 'is_fraud'"),
        ("run run.yaml --set time_budget=2s", "time_budget is too small for any model"),
        ("run run.yaml --set time_budget=10", "give a number and a unit"),
        ("run run.yaml --set serach.trials=1", "Did you mean 'search'"),
        ("tune run.yaml", "tabfraud prepare"),
        ("report run.yaml", "tabfraud prepare"),
        ("simulate out.xlsx", ".parquet"),
    ],
)
def test_bad_input_exits_2_with_the_cause(command, tmp_path, line, message):
    pd.DataFrame({"is_fraud": [0, 1], "x": [1, 2]}).to_parquet("traffic.parquet")
    configure(".", {"label": "is_fraud"})
    status, printed = command(line)
    assert status == 2
    assert message in printed
    assert not list(tmp_path.glob("run/[rmts]*"))


def test_a_second_command_in_the_same_work_directory_is_refused(command, finished):
    with exclusive(Location(finished.config.workdir), [TREES]):
        status, printed = command(f"report {finished.config.workdir}/../run.yaml")
    assert status == 2
    assert "Another tabfraud run" in printed


def test_a_dry_run_lists_the_work_left_and_trains_nothing(command, finished):
    stages = set(Path(finished.config.workdir, "stages").iterdir())
    status, printed = command(
        f"run {finished.config.workdir}/../run.yaml --dry-run --set models=[lgbm-cg,blend,ft-base-dml] "
        "--set search.trials=7 --set finetune.epochs=4 --set pretrain.epochs=100000"
    )
    assert status == 0
    assert "7 trials" in printed
    assert "days. Early stopping" in printed or "hours. Early stopping" in printed
    assert set(Path(finished.config.workdir, "stages").iterdir()) == stages


def test_a_message_survives_an_engines_log(capsys):
    say("error", 'two\nlines, "quoted"')
    assert parse(f"\x1b[36m(worker pid=1)\x1b[0m {capsys.readouterr().out}") == Event(
        "error", 'two\nlines, "quoted"'
    )


def test_without_java_or_conda_one_line_names_the_package(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setattr(toolchain, "_OWN_JAVA", tmp_path)
    with pytest.raises(TabfraudError, match=r"^[^\n]*openjdk-25-jre-headless[^\n]*$"):
        toolchain.java_home()
