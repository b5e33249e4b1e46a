from importlib.metadata import version

import pytest

from fraud_models.config.schema import Resources
from fraud_models.errors import InputError
from fraud_models.storage.location import Location
from fraud_models.toolchain import DELTA_JARS, SPARK_VERSION
from spark_jobs.session import spark_session


@pytest.mark.parametrize("found", ["3.5.6", "4.0.1", "4.1.0", "4.20.0"])
def test_another_version_of_spark_is_refused_by_name(monkeypatch, found):
    monkeypatch.setattr("pyspark.__version__", found)
    with pytest.raises(InputError, match=f"Spark {found}, but tabfraud needs Spark {SPARK_VERSION}"):
        spark_session(Resources()).__enter__()


def test_the_version_is_that_of_pyspark_and_of_the_jars():
    assert version("pyspark").startswith(f"{SPARK_VERSION}.")
    assert any(f":delta-spark_{SPARK_VERSION}_" in jar for jar in DELTA_JARS)


def test_a_store_that_our_spark_has_no_connector_for_is_refused(tmp_path):
    with pytest.raises(InputError, match="no connector for gs://bucket/traffic"):
        spark_session(Resources(), [Location(tmp_path), Location("gs://bucket/traffic")]).__enter__()
