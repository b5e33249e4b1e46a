import numpy as np
import pyarrow as pa
import pytest

from fraud_models.data.tables.rows import Rows, read_columns
from fraud_models.data.tables.sample import sample_traffic


def test_a_capped_sample_holds_the_lowest_keys_whatever_their_table(finished):
    splits = ("train", "valid")
    sample = pa.Table.from_batches(sample_traffic(finished.tables, splits, 3000, []))
    keys = np.concatenate([read_columns(finished.tables, Rows("all", split))["_key"] for split in splits])
    assert len(sample) == pytest.approx(3000, rel=0.05)
    assert sorted(sample["_key"].to_pylist()) == sorted(keys)[: len(sample)]
    assert sample["label"].null_count > 0
