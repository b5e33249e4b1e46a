import numpy as np
import pyarrow as pa
import pytest

from fraud_models.config.schema import Data
from fraud_models.data.batch import Batch
from fraud_models.data.features.fit import fit_transform
from fraud_models.data.features.recode import Recoder
from fraud_models.lifecycle.transfer import Transfer, empirical_cdf, match


def test_appendix_b_worked_by_hand():
    # The target's CDF is 1/4, 2/4, 3/4 and 1 at 10, 20, 40 and 80. The source's runs in fifths, so that
    # 2/5 lies 60% of the way from 10 to 20, 3/5 40% of the way from 20 to 40, and 4/5 20% from 40 to 80.
    source = np.array([3.0, 1, 5, 2, 4])
    moved = match(source, source, empirical_cdf(np.array([40.0, 10, 80, 20])))
    assert moved == pytest.approx([28, 10, 80, 16, 48])


@pytest.mark.parametrize("seed", range(30))
def test_the_transfer_is_monotone_and_stays_within_the_target(seed):
    rng = np.random.default_rng(seed)
    source, target = (rng.lognormal(size=rng.integers(1, 300)).round(rng.integers(3)) for _ in range(2))
    moved = match(np.sort(rng.normal(1, 5, 500)), source, empirical_cdf(target))
    assert (np.diff(moved) >= 0).all()
    assert target.min() <= moved.min() <= moved.max() <= target.max()


def test_a_few_more_zeros_stay_zero():
    target, source = (np.append(np.zeros(n), np.arange(1.0, 1001 - n)) for n in (900, 880))
    assert match(np.zeros(1), source, empirical_cdf(target)) == 0
    assert match(np.zeros(1), target, empirical_cdf(source)) < 0.05


def test_drift_is_undone_and_the_transform_alone_does_the_same():
    rng = np.random.default_rng(0)

    def raw(scale, flag_rate):
        amount = np.where(rng.random(5000) < 0.1, np.nan, rng.lognormal(size=5000) * scale)
        return pa.record_batch({"amount": amount, "flag": (rng.random(5000) < flag_rate).astype(int)})

    first, _ = fit_transform(raw(1, 0.2), Data(source="", label="label"), typed=True)
    later = raw(1.5, 0.6)
    stored = Batch(*first.apply(later), np.zeros(5000), np.ones(5000))
    transfer = Transfer.identity(first).refitted(stored)
    moved = Recoder(first, transfer.transform)(stored).numbers
    assert np.nanmean(stored.numbers[:, 0]) > 0.3
    assert (np.nanmean(moved[:, 0]), np.nanstd(moved[:, 0])) == pytest.approx((0, 1), abs=0.02)
    np.testing.assert_array_equal(moved[:, 1], stored.numbers[:, 1])
    np.testing.assert_allclose(transfer.transform.apply(later)[0], moved, atol=1e-4)
    assert transfer.refitted(stored[:50]) == transfer
