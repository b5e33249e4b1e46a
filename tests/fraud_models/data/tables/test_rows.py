import numpy as np
import pytest

from fraud_models.data.batch import Batch
from fraud_models.data.tables import shuffle
from fraud_models.data.tables.rows import Rows, Subset, batches, count, read_columns
from fraud_models.errors import InputError
from fraud_models.storage.location import Location
from fraud_models.storage.stage import Stage
from tests.support import stored_rows


def as_set(batch):
    return sorted(row.tobytes() for row in batch.matrix())


def test_each_set_holds_the_rows_that_its_name_says(finished):
    stored = stored_rows(finished.config).query("split == 'train'")
    expected = {
        "cg": stored.table == "cg",
        "labelled": stored.label.notna(),
        "cg_plus_frauds": (stored.table == "cg") | (stored.label == 1),
        "all": stored.split == "train",
    }
    for name, rows in expected.items():
        ids = read_columns(finished.tables, Rows(name, "train"), ["id"])["id"].to_pylist()
        assert sorted(ids) == stored.index[rows].tolist()
        assert count(finished.tables, Rows(name, "train")) == len(ids)


@pytest.mark.parametrize("buffer_cells", [5_000, 10**9])
def test_an_epoch_holds_every_row_once_and_mixes_the_tables(finished, monkeypatch, buffer_cells):
    monkeypatch.setattr(shuffle, "BUFFER_CELLS", buffer_cells)
    rows = Rows("all", "train")
    stream = shuffle.Shuffled(finished.tables, rows, seed=1)
    first, again, second = (Batch.concatenate(list(stream.epoch(epoch, 500))) for epoch in (0, 0, 1))
    assert as_set(first) == as_set(Batch.concatenate(list(batches(finished.tables, rows))))
    np.testing.assert_array_equal(first.matrix(), again.matrix())
    assert not np.array_equal(first.categories, second.categories)
    assert all(np.isnan(batch.label).any() for batch in stream.epoch(0, 500) if len(batch) == 500)


def test_short_epochs_carry_on_through_the_rows_and_a_resumed_run_gets_the_same_ones():
    def whole_epoch(number):
        return (f"{number}{letter}" for letter in "abcde")

    epoch = shuffle.short_epochs(whole_epoch, 2)
    assert [list(epoch(number)) for number in range(3)] == [["0a", "0b"], ["0c", "0d"], ["0e", "1a"]]
    assert list(shuffle.short_epochs(whole_epoch, 2)(2)) == ["0e", "1a"]


def test_every_metric_learning_batch_holds_frauds(finished):
    stream = shuffle.WithFrauds(finished.tables, Rows("labelled", "train"), seed=0)
    epoch = list(stream.epoch(0, 16))
    assert min(batch.label.sum() for batch in epoch) >= 2
    assert sum((batch.label == 0).sum() for batch in epoch) == count(
        finished.tables, Rows("labelled", "train", label=0)
    )


def test_subsets_nest_have_their_share_and_differ_by_seed():
    keys = np.sort(np.random.default_rng(0).integers(-(2**63), 2**63, 50_000))
    small, large, other = Subset(0.1, 0).keeps(keys), Subset(0.4, 0).keeps(keys), Subset(0.1, 1).keeps(keys)
    assert not (small & ~large).any()
    assert [small.mean(), large.mean(), (small & other).mean()] == pytest.approx([0.1, 0.4, 0.01], rel=0.1)


def test_a_subsets_weights_still_stand_for_all_traffic(finished):
    total = [
        read_columns(finished.tables, Rows("labelled", "train", True, subset))["weight"].to_numpy().sum()
        for subset in (None, Subset(0.4, 0))
    ]
    assert total[1] == pytest.approx(total[0], rel=0.05)


def test_a_stage_counts_only_with_its_manifest_and_notices_damage(tmp_path):
    stage = Stage(Location(tmp_path))
    (tmp_path / "model").write_bytes(b"half")
    assert not stage.done
    stage.commit({"model": b"whole"})
    assert stage.read("model") == b"whole"
    (tmp_path / "model").write_bytes(b"wholE")
    with pytest.raises(InputError, match="damaged"):
        stage.read("model")
