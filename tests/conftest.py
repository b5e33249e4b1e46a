"""One Spark for the whole suite, and one small run that many tests read."""

import os
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from fraud_models.config.schema import Resources
from fraud_models.data.sources.inputs import Inputs
from fraud_models.data.tables.tables import Tables
from fraud_models.lifecycle.plan import Plan, train_here
from fraud_models.report.publish import publish_report
from tests.support import QUICK, ROLES, configure, simulated

# For every JVM that a test starts. Small tables never repay Java's optimising compiler, and they repeat the same
# generated classes.
os.environ["SPARK_SUBMIT_OPTS"] = (
    "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m -Dspark.sql.codegen.cache.maxEntries=2000"
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Sorts the tests into tiers by what they start, so that a new one cannot slow a quicker tier unnoticed."""
    for item in items:
        fixtures = item._fixtureinfo.name2fixturedefs
        needing = [
            item._fixtureinfo,
            *(each[-1] for name, each in fixtures.items() if name not in ("build", "finished")),
        ]
        builds_tables = any({"spark", "build"} & set(each.argnames) for each in needing)
        runs_commands = item.path.parent.name == "end_to_end" and not item.get_closest_marker("engine")
        if builds_tables or runs_commands:
            item.add_marker(pytest.mark.slow)
        elif "finished" in fixtures:
            item.add_marker(pytest.mark.engine)


@pytest.fixture(scope="session")
def spark():
    from spark_jobs.session import spark_session

    before = dict(os.environ)
    with spark_session(Resources(spark_memory="2g")) as session:
        os.environ.clear()  # jobs that tests start must set up their own
        os.environ.update(before)
        yield session


@pytest.fixture(scope="session")
def build(spark):
    """Runs the table job on a configuration, without the tables of a refit."""
    from spark_jobs.build_tables import build_tables
    from spark_jobs.session import input_errors_from_executors

    def build(config):
        inputs = Inputs.open(config)
        inputs.check_columns(config)
        with input_errors_from_executors():
            build_tables(spark, config.model_copy(update={"refit": False}), inputs)
        return Tables.open(config)

    return build


@pytest.fixture(scope="session")
def traffic():
    """Simulated rows, with `true_fraud`."""
    return simulated(n_rows=12_000, n_features=10, fraud_rate=0.06, block_rate=0.05, cg_rate=0.3)


@pytest.fixture(scope="session")
def finished(build, traffic, tmp_path_factory):
    """The plan of a finished run on `traffic`. Tests must leave its work directory as it is."""
    folder = tmp_path_factory.mktemp("finished")
    pq.write_table(traffic.drop_columns("true_fraud"), folder / "traffic.parquet")
    config = configure(folder, ROLES | {"amount": "amount", "segment": "channel"}, **QUICK)
    plan = Plan.of(config, build(config))
    train_here(plan)
    publish_report(plan)
    return plan


@pytest.fixture
def redis_address(tmp_path_factory):
    from tests.history_support import redis_server

    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    with redis_server(tmp_path_factory.mktemp("redis")) as address:
        yield address


@pytest.fixture(scope="session")
def public_data():
    if "TABFRAUD_PUBLIC_DATA" not in os.environ:
        pytest.skip("TABFRAUD_PUBLIC_DATA is not set")
    return Path(os.environ["TABFRAUD_PUBLIC_DATA"])
