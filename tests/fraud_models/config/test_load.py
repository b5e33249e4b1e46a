import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from fraud_models.config.load import _keys, load_config
from fraud_models.config.schema import Config
from fraud_models.errors import InputError

ROOT = Path(__file__).parents[3]
SMALLEST = "workdir: out\ndata: {source: t.csv, label: y}\n"


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides):
        (tmp_path / "c.yaml").write_text(text)
        return load_config(str(tmp_path / "c.yaml"), overrides)

    return load


def test_three_keys_are_enough_and_paths_start_at_the_file(load, tmp_path):
    config = load(SMALLEST)
    assert (config.workdir, config.data.source) == (str(tmp_path / "out"), str(tmp_path / "t.csv"))
    assert (list(config.run_seeds), config.search.trials) == ([0, 1, 2], 100)


def test_the_paper_preset_has_ten_seeds(load):
    assert len(load(SMALLEST, "preset=paper").run_seeds) == 10


def test_words_that_yaml_would_convert_stay_text(load):
    data = load("workdir: o\ndata: {source: t.csv, label: on, id: 007, positive: [no, 1.10]}").data
    assert (data.label, data.id, data.positive) == ("on", "007", ("no", "1.10"))


def test_overrides_reach_sections_lists_times_and_durations(load):
    config = load(
        SMALLEST,
        "models=[lgbm-sr, ft-base]",
        "data.time=ts",
        "data.label_delay=7d",
        "split={valid_from: 2024-05-01, test_from: '2024-06-01T02:00+02:00'}",
    )
    assert config.models == ("lgbm-sr", "ft-base")
    assert config.data.label_delay == timedelta(days=7)
    assert config.split.test_from == datetime(2024, 6, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("search.trails=3", "Did you mean 'search.trials'"),
        ("time=ts", "Did you mean 'data.time'"),
        ("models=[lgbm-gc]", "Did you mean 'lgbm-cg'"),
        ("models=[]", "models"),
        ("seeds=0", "seeds"),
        ("data.label_delay=7", "a number and a unit"),
        ("data.label_delay=7d", "needs data.time"),
        ("split.valid_from=5/1/2024", "ISO date"),
        ("data={source: t.csv}", "'data.label' is required"),
        ("data={source: t.csv, label: y, positive: a, negative: A}", "more than one"),
        ("data.source=${NOT_SET_ANYWHERE}/t.csv", "not set"),
        ("seeds", "KEY=VALUE"),
    ],
)
def test_a_fault_is_named_with_its_fix(load, override, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(SMALLEST, override)


def test_a_key_given_twice_is_refused(load):
    with pytest.raises(InputError, match="'seeds' is given twice"):
        load(SMALLEST + "seeds: 1\nseeds: 2\n")


def test_declared_values_replace_the_usual_ones(load):
    values = load(SMALLEST, "data.positive=0", "data.negative=OK").data.label_values()
    assert (values["0"], values["ok"], values[""]) == (1, 0, None)
    assert "1" not in values


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.yaml")), ids=lambda path: path.name)
def test_examples_are_valid(example, monkeypatch):
    monkeypatch.setenv("TABFRAUD_PUBLIC_DATA", "/data")
    assert load_config(str(example)).data.label


def test_the_manual_names_every_key():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    keys = _keys(Config)
    leaves = [key for key in keys if not any(other.startswith(f"{key}.") for other in keys)]
    assert [key for key in leaves if f"`{key}`" not in manual] == []
