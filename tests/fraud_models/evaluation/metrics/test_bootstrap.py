import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from fraud_models.evaluation.metrics import bootstrap
from fraud_models.evaluation.metrics.bootstrap import paired_bootstrap


def two_models(n_rows, n_frauds, decimals=8):
    rng = np.random.default_rng(0)
    label = rng.permutation(n_rows) < n_frauds
    shared = rng.normal(size=n_rows)
    scores = {
        name: np.round(shared + skill * label + 0.2 * rng.normal(size=(n_seeds, n_rows)), decimals)
        for name, skill, n_seeds in (("weak", 1.5, 1), ("strong", 1.9, 2))
    }
    return label, scores


@pytest.mark.parametrize(
    ("n_frauds", "decimals", "weighted", "by_entity"),
    [(200, 8, False, False), (30, 0, True, False), (30, 1, True, True), (1, 8, False, True)],
)
def test_intervals_equal_scikit_learn_on_the_same_resamples(n_frauds, decimals, weighted, by_entity):
    label, scores = two_models(400, n_frauds, decimals)
    rng = np.random.default_rng(1)
    weight = rng.choice([0, 1, 20.5], 400) if weighted else np.ones(400)
    entity = 7 * rng.integers(60, size=400) if by_entity else np.arange(400)

    def mean_ap(name, counts):
        return np.mean(
            [average_precision_score(label, s, sample_weight=weight * counts) for s in scores[name]]
        )

    units, rng, resampled = np.unique(entity), np.random.default_rng(5), []
    while len(resampled) < 70:
        drawn = units[rng.integers(len(units), size=len(units))]
        counts = (entity[:, None] == drawn).sum(axis=1)
        if np.any(counts * weight * label):
            resampled.append((mean_ap("weak", counts), mean_ap("strong", counts)))
    weak, strong = np.transpose(resampled)

    result = paired_bootstrap(
        label,
        scores,
        baseline="weak",
        weight=weight if weighted else None,
        entity=entity if by_entity else None,
        n_resamples=70,
        seed=5,
    )["strong"]
    assert result.ap == pytest.approx(mean_ap("strong", 1))
    assert result.difference == pytest.approx(mean_ap("strong", 1) - mean_ap("weak", 1))
    assert result.ap_interval == pytest.approx(np.percentile(strong, [2.5, 97.5]), abs=1e-6)
    assert result.difference_interval == pytest.approx(np.percentile(strong - weak, [2.5, 97.5]), abs=1e-6)


def test_pairing_finds_a_difference_that_the_separate_intervals_hide():
    result = paired_bootstrap(*two_models(2000, 60), baseline="weak")
    assert result["strong"].ap_interval[0] < result["weak"].ap_interval[1]
    assert result["strong"].difference_interval[0] > 0
    assert (result["weak"].difference, result["weak"].difference_interval) == (0, (0, 0))


def test_copies_of_an_entitys_row_do_not_narrow_the_interval():
    label, scores = two_models(300, 30)
    rows = np.tile(np.arange(300), 5)
    copies = {name: score[:, rows] for name, score in scores.items()}
    original = paired_bootstrap(label, scores, baseline="weak")["strong"]
    by_entity = paired_bootstrap(label[rows], copies, baseline="weak", entity=rows)["strong"]
    by_row = paired_bootstrap(label[rows], copies, baseline="weak")["strong"]
    assert by_entity.ap_interval == pytest.approx(original.ap_interval)
    assert np.ptp(by_row.ap_interval) < 0.6 * np.ptp(original.ap_interval)


def test_the_result_depends_on_neither_the_block_size_nor_the_other_models(monkeypatch):
    label, scores = two_models(300, 30)
    expected = paired_bootstrap(label, scores, baseline="weak", n_resamples=100)["strong"]
    monkeypatch.setattr(bootstrap, "_MAX_BLOCK_CELLS", 1)
    more = {"other": -scores["weak"], **scores}
    result = paired_bootstrap(label, more, baseline="weak", n_resamples=100)["strong"]
    assert result.difference_interval == pytest.approx(expected.difference_interval, abs=1e-12)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"baseline": "best"}, "got 'best'"),
        ({"label": np.zeros(50)}, "at least one fraud"),
        ({"scores": {"weak": np.zeros(50)}}, r"\[n_seeds, 50\]"),
        ({"entity": np.zeros(3)}, "label's shape"),
        ({"n_resamples": 0}, "at least 1"),
    ],
)
def test_a_comparison_that_cannot_be_made_is_refused(change, message):
    label, scores = two_models(50, 5)
    with pytest.raises(ValueError, match=message):
        paired_bootstrap(**{"label": label, "scores": scores, "baseline": "weak", **change})
