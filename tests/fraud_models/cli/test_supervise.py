import time

import pytest

from fraud_models.cli.supervise import Deadline, OutOfTimeError, supervise
from fraud_models.storage.lock import Hold

STUBBORN = "import signal, time; signal.signal(signal.SIGINT, signal.SIG_IGN)\n"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")

    def run(source, seconds):
        (tmp_path / "some_job.py").write_text(source)
        supervise("some_job", [], tmp_path / "log", Hold(), Deadline(time.time() + seconds, 0))

    return run


def test_a_job_that_ignores_its_deadline_is_killed(run):
    with pytest.raises(OutOfTimeError):
        run(STUBBORN + "time.sleep(3600)", 1)


def test_a_job_can_bring_its_deadline_forward(run):
    with pytest.raises(OutOfTimeError):
        run(
            "import time; from fraud_models.progress import stop_at; stop_at(time.time()); time.sleep(3600)",
            3600,
        )


def test_no_job_starts_after_its_deadline_and_one_in_time_is_left_alone(run, tmp_path):
    with pytest.raises(OutOfTimeError):
        run("print('started')", -1)
    assert not (tmp_path / "log").exists()
    run("print('started')", 3600)
    assert (tmp_path / "log").read_text() == "started\n"
