"""History features from a whole log, against their definition."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fraud_models import HistoryWarning, InputError
from fraud_models.config.schema import Data
from fraud_models.data.history.measures import TIME_BITS
from fraud_models.data.history.replay import Stream
from fraud_models.data.history.settings import NO_OUTCOME, History
from fraud_models.data.history.span import Span
from tests.history_support import (
    MODES,
    assert_close,
    batch,
    by_definition,
    from_table,
    history_for,
    random_log,
)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("seed", range(3))
def test_features_equal_their_definition_in_any_order_of_rows(mode, seed):
    log, outcomes = random_log(seed, 90)
    shuffled = [table.sample(frac=1, random_state=seed) for table in (log, outcomes)]
    assert_close(from_table(history_for(mode), *shuffled, log), by_definition(log, outcomes, mode))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("seed", range(5))
def test_later_rows_and_labels_that_had_not_arrived_change_nothing(mode, seed):
    (log, outcomes), (other, other_outcomes), history = (
        random_log(seed),
        random_log(seed + 50),
        history_for(mode),
    )
    now = log.ts[80 + seed]
    changed = pd.concat(
        [log[log.ts < now], other[other.ts >= now].assign(id=lambda rows: "other-" + rows.id)]
    )
    changed["y"] = changed.y.where(changed.ts + pd.Timedelta(days=2) < now, 1 - changed.y)
    told = pd.concat([outcomes[outcomes["at"] < now], other_outcomes[other_outcomes["at"] >= now]])
    rows = log[log.ts <= now]
    np.testing.assert_array_equal(
        from_table(history, changed, told, rows), from_table(history, log, outcomes, rows)
    )
    assert not np.array_equal(
        *(from_table(history, *each, log) for each in ((changed, told), (log, outcomes))), True
    )


@pytest.mark.parametrize("n_rows", [1, 2, 7, 1000])
def test_a_stream_gives_the_same_however_it_is_cut(n_rows):
    (log, outcomes), history, stream = random_log(0), history_for(), Stream()
    time, amount, keys = history.payments(batch(log))
    codes = [[code] * int(code != NO_OUTCOME) for code in history.own_outcomes(batch(log), time)]
    keys = np.where(keys == 0, 0, keys % 3 << TIME_BITS | keys % 1000)  # several to a bucket
    order, asks = np.lexsort((time, keys[:, 0] >> TIME_BITS)), np.arange(len(log)) % 3 > 0
    found = [
        stream.measure(
            keys[rows, 0],
            time[rows],
            amount[rows],
            pa.array(codes).take(rows),
            asks=asks[rows],
            counts=rows >= 0,
        )
        for rows in np.split(order, range(n_rows, len(log), n_rows))
    ]
    assert_close(np.concatenate(found), from_table(history, log, outcomes, log)[order[asks[order]], 0])


def test_a_payment_that_a_table_holds_twice_counts_once():
    (log, outcomes), history = random_log(0), history_for()
    np.testing.assert_array_equal(
        *(from_table(history, each, outcomes, log) for each in (log, pd.concat([log, log])))
    )


def test_a_row_without_its_id_is_refused_rather_than_taken_for_a_repeat():
    log, outcomes = random_log(0)
    with pytest.raises(InputError, match="'id' is empty"):
        from_table(history_for(), log.assign(id=log.id.where(log.index < 100)), outcomes, log)


def test_a_table_without_any_label_is_warned_of():
    log, outcomes = random_log(0)
    with pytest.warns(HistoryWarning, match="no label at all"):
        from_table(history_for(), log.assign(y=np.nan), outcomes, log)


def test_an_unseen_key_has_no_payments_and_a_missing_one_nothing_at_all():
    (log, outcomes), history = random_log(0), history_for()
    unseen, missing = from_table(history, log, outcomes, log[-1:].assign(payer="new", payee=" n/a"))[0, :2]
    assert np.isnan(missing).all()
    assert (unseen[:5] == 0).all()
    assert np.isnan(unseen[20:]).all()


def test_without_a_stated_delay_no_feature_uses_labels():
    history = History.of(Data(source="s", label="y", time="ts", history=["card"]), "", salt=1)
    assert list(history.names(history.lookups[0])) == [
        *(
            f"payments with this card in about the last {span}"
            for span in ("hour", "day", "week", "month", "year")
        ),
        "days since the first payment with this card",
        "days since the last payment with this card",
    ]


@pytest.mark.parametrize(
    ("column", "value", "complaint"),
    [("y", "maybe", "'y' holds 'maybe'"), ("ts", None, "'ts' is empty"), ("payer", 2.0**60, "lost digits")],
)
def test_a_table_that_cannot_be_read_is_refused_by_its_column(column, value, complaint):
    history, raw = history_for(), batch(random_log(0)[0].assign(**{column: value}))
    with pytest.raises(InputError, match=complaint):
        history.own_outcomes(raw, history.payments(raw).time)


def test_a_table_that_ends_early_or_begins_late_is_warned_of():
    day = 86_400e6
    trained = Span(0, 100 * day, day)
    with warnings.catch_warnings(action="error"):
        trained.warn_of_table(0, 120 * day, 0, 120 * day)
        trained.warn_of_table(70 * day, 120 * day, 100 * day, 120 * day)
    with pytest.warns(HistoryWarning, match="ends at 1970-04-11"):
        trained.warn_of_table(0, 100 * day, 100 * day, 120 * day)
    with pytest.warns(HistoryWarning, match="begins only at 1970-04-11"):
        trained.warn_of_table(100 * day, 120 * day, 100 * day, 120 * day)
