import pytest

from fraud_models.learners.networks.training.schedule import Schedule, schedule


@pytest.mark.parametrize(
    ("objective", "size", "expected"),
    [
        ("ssl", "base", Schedule(100, 2048, 1e-3, 2e-5, None)),
        ("ssl", "small", Schedule(100, 2048, 1e-3, 2e-5, None)),
        ("ssl", "large", Schedule(10, 4096, 1e-3, 2e-5, None)),
        ("dml", "base", Schedule(100, 4096, 1e-4, 1e-5, None)),
        ("dml", "large", Schedule(10, 4096, 1e-4, 1e-5, None)),
        ("supervised", "base", Schedule(100, 2048, 1e-4, 1e-5, 20, min_progress=1e-4)),
        ("supervised", "large", Schedule(100, 2048, 1e-4, 1e-5, 20, min_progress=1e-4)),
    ],
)
def test_the_papers_schedules_are_table_1(objective, size, expected):
    assert schedule(objective, size, paper=True, n_rows=1000) == expected


@pytest.mark.parametrize("objective", ["supervised", "ssl", "dml"])
@pytest.mark.parametrize("n_rows", [200, 2000, 30_000, 500_000, 50_000_000])
def test_a_default_run_has_enough_steps_and_a_bounded_cost(objective, n_rows):
    default = schedule(objective, "small", paper=False, n_rows=n_rows)
    n_steps = default.epochs * default.steps_per_epoch(n_rows)
    assert n_steps >= 2 * default.warmup_steps
    assert n_steps * default.batch_size <= 20_000_000
