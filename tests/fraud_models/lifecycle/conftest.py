import pytest

from tests.daily_support import pipeline, traffic


@pytest.fixture(scope="session")
def rows():
    return traffic()


@pytest.fixture(scope="session")
def replayed(spark, rows, tmp_path_factory):
    """A finished backtest of every strategy."""
    done = pipeline(spark, tmp_path_factory.mktemp("replayed"), rows, block_days=2)
    done.backtest()
    return done
