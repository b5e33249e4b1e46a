import numpy as np
import pytest

from fraud_models.bundle.traffic import sample_traffic


def test_a_capped_sample_holds_each_table_in_proportion(finished):
    tables = finished.tables
    labels = [batch["label"] for batch in sample_traffic(tables, "train", 1000, [])]
    counts = np.array([tables.count(table, "train") for table in ("cg", "no_cg", "unlabelled")])
    assert list(map(len, labels)) == pytest.approx(1000 * counts / counts.sum(), abs=1)
    assert labels[-1].null_count == len(labels[-1])
