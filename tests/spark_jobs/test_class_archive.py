import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from fraud_models.toolchain import java_home, spark_jars
from spark_jobs.class_archive import ClassArchive

JOB = """
from fraud_models.config.schema import Resources
from spark_jobs.session import spark_session

with spark_session(Resources(cpus=1), n_cells=1) as spark:
    print("cores:", spark.sparkContext.defaultParallelism)
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    if 'JAVA_VERSION="25' not in (java_home() / "release").read_text():
        pytest.skip("only Java 25 gets an archive")
    (folder := tmp_path / "a cache").mkdir()
    (folder / "jars").symlink_to(spark_jars()[0].parent)
    monkeypatch.setenv("TABFRAUD_CACHE", str(folder))
    return folder


def opened(jars=None, *, may_record=True):
    return ClassArchive.open(java_home(), jars or spark_jars(), may_record=may_record)


@pytest.mark.slow
def test_a_job_writes_the_archive_and_the_next_uses_it_unless_it_is_damaged(cache, tmp_path):
    def session_is_archived():
        log = tmp_path / "loaded.log"
        environment = os.environ | {"SPARK_SUBMIT_OPTS": f"-Xlog:class+load:file={log}::filecount=0"}
        job = subprocess.run([sys.executable, "-c", JOB], env=environment, capture_output=True, timeout=600)
        assert b"cores: 1" in job.stdout, job.stderr
        assert job.returncode == 0
        return "org.apache.spark.SparkContext source: shared objects file" in log.read_text()

    assert not opened().recording
    for age, name in enumerate(["newer.jsa", "older.jsa", "killed.jsa-1"]):
        (cache / "classes" / name).touch()
        os.utime(cache / "classes" / name, (100 - age, 100 - age))
    assert not session_is_archived()
    archive = opened().file
    assert {file.name for file in archive.parent.iterdir()} == {archive.name, "newer.jsa", "older.jsa"}
    assert session_is_archived()

    archive.chmod(0o644)
    with archive.open("r+b") as file:
        file.seek(archive.stat().st_size // 2)
        file.write(b"damage" * 1000)
    assert not session_is_archived()


def test_only_the_second_short_job_records(cache):
    turns = [opened(may_record=short).recording for short in (False, True, False, True)]
    assert turns == [False, False, False, True]


def test_of_two_jobs_side_by_side_one_records(cache):
    opened()
    with ThreadPoolExecutor(2) as pool:
        jobs = [pool.submit(partial(opened, spark_jars())) for _ in range(2)]
    assert sorted(job.result().recording for job in jobs) == [False, True]


def test_an_upgraded_jar_gets_another_archive(cache, tmp_path):
    (jar := tmp_path / "delta.jar").write_text("old")
    opened([jar])
    opened([jar]).file.touch()
    assert opened([jar]).file
    jar.write_text("newer")
    assert opened([jar]).java_options == []


def test_a_cache_that_cannot_be_written_means_no_archive(cache):
    (cache / "classes").touch()  # which stops root too
    assert [opened().java_options for _ in range(2)] == [[], []]
