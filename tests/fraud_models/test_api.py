"""What `fraud_models.run` makes of its arguments. The notebook's test runs it whole."""

from datetime import date, timedelta
from pathlib import Path

import pandas as pd
import polars
import pyarrow.parquet as pq
import pytest

import fraud_models
from fraud_models.api import SOURCE_FILE, _write_config
from fraud_models.config.load import load_config
from fraud_models.simulator.payment_log import payment_log

LOG = payment_log(3000, 30).drop_columns("true_fraud")


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("form", ["arrow", "pandas", "indexed", "polars", "path"])
def test_every_form_of_table_gives_the_same_configuration(form):
    pq.write_table(LOG, "log.parquet")
    frame = LOG.to_pandas()
    forms = {
        "arrow": LOG,
        "pandas": frame,
        "indexed": frame.set_index("ts"),
        "polars": polars.from_arrow(LOG),
    }
    keys = {"label": "is_fraud", "workdir": Path("a run"), "label_delay": timedelta(2), "seeds": 1}
    keys |= {
        "split": {"valid_from": date(2024, 1, 20), "test_from": "2024-01-25"},
        "monotone": {"a.b": "increasing"},
    }
    config = load_config(_write_config(forms.get(form, Path("log.parquet")), keys))
    assert (config.workdir, config.seeds, list(config.monotone)) == (str(Path.cwd() / "a run"), 1, ["a.b"])
    assert (config.data.time, config.data.history, config.lag) == ("ts", ("card", "merchant"), 3)
    assert pd.read_parquet(config.data.source)["amount"].tolist() == frame.amount.tolist()


def test_a_dict_is_a_configuration_and_its_paths_start_at_the_current_folder():
    given = {"workdir": "w", "data": {"source": "log.parquet", "label": "is_fraud"}, "search": {"trials": 3}}
    config = load_config(_write_config(given, {"time": "ts"}))
    assert (config.data.source, config.data.time, config.search.trials) == (
        str(Path.cwd() / "log.parquet"),
        "ts",
        3,
    )


def test_only_changed_rows_touch_the_saved_source():
    def saved_at(rows):
        _write_config(rows, {"label": "is_fraud", "workdir": "w"})
        return Path("w", SOURCE_FILE).stat().st_mtime_ns

    first = saved_at(LOG)
    with pytest.raises(fraud_models.InputError):
        _write_config(LOG[:50], {"label": "is_frad", "workdir": "w"})
    assert first == saved_at(LOG) != saved_at(LOG[1:])


def test_a_role_can_be_left_empty_and_binned_numbers_are_categories():
    frame = LOG.to_pandas().assign(band=lambda rows: pd.cut(rows.amount, [0, 10, 100]))
    data = load_config(_write_config(frame, {"label": "is_fraud", "blocked": None})).data
    assert (data.blocked, data.control_group) == (None, "in_cg")
    assert set(pd.read_parquet(data.source).band.dropna()) == {"(0, 10]", "(10, 100]"}


@pytest.mark.parametrize(
    ("source", "keys", "words"),
    [
        (LOG, {"label": "is_frad"}, "Did you mean 'is_fraud'"),
        (LOG, {"label": "is_fraud", "modls": ["blend"]}, "Did you mean 'models'"),
        (LOG, {"label": "merchant"}, "shop-"),
        ([1, 2], {"label": "y"}, "not a list"),
        ("absent.yaml", {}, "no configuration file"),
    ],
)
def test_a_mistake_is_an_input_error(source, keys, words):
    with pytest.raises(fraud_models.InputError, match=words):
        fraud_models.run(source, **keys)
