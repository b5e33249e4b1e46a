import numpy as np
import pytest

from fraud_models.config.load import make_config
from fraud_models.config.schema import Decisions
from fraud_models.errors import InputError
from fraud_models.evaluation.decisions.policy import ALLOW, BLOCK, REVIEW, policy_from_json, policy_to_json
from fraud_models.evaluation.decisions.thresholds import Labelled, fit_policy
from fraud_models.storage.location import Location

RNG = np.random.default_rng(0)
PROBABILITY, AMOUNT = RNG.beta(0.1, 1.5, 50_000), RNG.lognormal(3.5, 1, 50_000)
LABEL = RNG.random(50_000) < PROBABILITY
COSTS = {"review": 3, "false_block": 10, "false_block_share": 0.1, "fraud_fee": 15}


def decisions(probability=PROBABILITY, labelled=None, amount=AMOUNT, **settings):
    labelled = labelled or Labelled(probability, LABEL, np.ones(len(LABEL)))
    policy = fit_policy(
        Decisions(**settings), labelled, probability=probability, amount=AMOUNT, amount_column="amount"
    )
    return policy_from_json(policy_to_json(policy)).decide(probability, amount)


def test_the_default_reviews_the_top_hundredth_and_blocks_nothing():
    assert decisions(PROBABILITY / 2)[np.argsort(-PROBABILITY)].tolist() == [REVIEW] * 500 + [ALLOW] * 49_500


@pytest.mark.parametrize("rule", [{}, {"block_precision": 0.95}])
def test_likely_fraud_is_allowed_only_under_a_budget_that_the_user_set(rule):
    likely = PROBABILITY > 0.5
    assert likely.mean() > 0.03
    np.testing.assert_array_equal(decisions(**rule) != ALLOW, likely)
    assert np.sum(decisions(review_budget=0.01, **rule) == REVIEW) == 500


def test_likely_fraud_is_reviewed_even_if_it_all_ties():
    tied = np.where(np.arange(50_000) < 2000, 0.9999, 0.001)
    assert decisions(tied).tolist() == [REVIEW] * 2000 + [ALLOW] * 48_000


@pytest.mark.parametrize("rule", [{}, {"block_precision": 0.8}, {"costs": COSTS}])
@pytest.mark.parametrize("budget", [0, 0.003, 0.029])
def test_a_budget_is_met_exactly_beside_any_rule_for_blocking(rule, budget):
    decided = decisions(review_budget=budget, **rule)
    assert np.sum(decided == REVIEW) == round(budget * 50_000)
    assert (decided == BLOCK).any() == bool(rule)


def test_ties_never_break_the_budget():
    assert 0 < np.mean(decisions(PROBABILITY.round(1), review_budget=0.02) == REVIEW) <= 0.02
    assert (decisions(np.full(50_000, 0.3)) == ALLOW).all()


def test_blocking_mostly_reaches_its_precision_on_all_traffic_from_weighted_samples():
    """One standard error is enough five times in six."""
    rng, reached = np.random.default_rng(1), []
    for _ in range(100):
        label = rng.random(len(PROBABILITY)) < PROBABILITY
        kept = label | (rng.random(len(label)) < 0.2)
        labelled = Labelled(PROBABILITY[kept], label[kept], np.where(label[kept], 1, 5.0))
        reached.append(PROBABILITY[decisions(labelled=labelled, block_precision=0.7) == BLOCK].mean())
    assert np.mean(np.array(reached) >= 0.7) > 0.75
    assert np.mean(reached) < 0.73


def test_a_few_lucky_rows_do_not_justify_blocking():
    labelled = Labelled(np.linspace(0.9, 0.1, 100), np.arange(100) < 4, np.ones(100))
    assert BLOCK not in decisions(labelled=labelled, block_precision=0.9)


def test_costs_choose_each_rows_cheapest_decision():
    def cheapest(p, amount):
        costs = {ALLOW: p * (amount + 15), REVIEW: 3, BLOCK: (1 - p) * (10 + 0.1 * amount)}
        return min(costs, key=costs.get)

    assert decisions(costs=COSTS).tolist() == list(map(cheapest, PROBABILITY, AMOUNT, strict=False))
    for given, taken in [(np.nan, np.median(AMOUNT)), (np.inf, np.median(AMOUNT)), (-50, 0)]:
        decided = decisions(costs=COSTS, amount=np.full(50_000, given, float))
        assert decided.tolist() == [cheapest(p, taken) for p in PROBABILITY]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"costs": COSTS}, "needs data.amount"),
        ({"costs": COSTS, "block_precision": 0.9}, "not both"),
        ({"review_budget": 5}, "decisions.review_budget"),
        ({"costs": {"review": 1}}, "decisions.costs.false_block"),
    ],
)
def test_settings_that_cannot_work_are_refused(tmp_path, settings, message):
    given = {"workdir": "run", "data": {"source": "a.csv", "label": "y"}, "decisions": settings}
    with pytest.raises(InputError, match=message):
        make_config(given, base=Location(tmp_path))
