"""What goes wrong on one machine: kills, a full disk, a damaged checkpoint and a diverging network."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pyarrow.parquet as pq
import pytest

from fraud_models import load_bundle
from tests.end_to_end.watching import descendants, is_alive, is_free, progress, until
from tests.support import ROLES, TABFRAUD, configure, outcome, simulated, tabfraud

pytestmark = pytest.mark.slow
SETTINGS = {
    "models": ["lgbm-sr", "ft-small-ssl", "blend"],
    "seeds": 1,
    "search": {"trials": 12},
    "pretrain": {"epochs": 4},
    "finetune": {"epochs": 4, "batch_size": 64},
    "resources": {"cpus": 2, "workers": 2},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With an undisturbed run in `run`."""
    folder = tmp_path_factory.mktemp("faults")
    rows = simulated(n_rows=12_000, n_features=8, fraud_rate=0.08, block_rate=0.05, cg_rate=0.3)
    pq.write_table(rows.drop_columns("true_fraud"), folder / "traffic.parquet")
    configure(folder, ROLES, **SETTINGS)
    done = tabfraud("run", folder / "run.yaml")
    assert done.returncode == 0, done.stderr
    return folder


def on(folder, workdir, stage, *settings):
    return [stage, folder / "run.yaml", f"--set=workdir={workdir}", *(f"--set={each}" for each in settings)]


def written(workdir, *patterns):
    times = {}
    for pattern in patterns:
        with suppress(FileNotFoundError):  # a job may delete a file or a folder meanwhile
            times |= {file: file.stat().st_mtime_ns for file in workdir.glob(pattern)}
    return times


def published(workdir):
    return {file: file.read_bytes() for file in written(workdir, "model/*", "results.json", "report.html")}


def kill_at(sign, folder, workdir, job_too):
    """Once the command itself has written `sign`: the engine of the one before may have got that far in dying."""
    before = written(workdir, sign).items()
    command = subprocess.Popen([TABFRAUD, *on(folder, workdir, "run")], stdout=subprocess.DEVNULL)
    try:
        until(lambda: written(workdir, sign).items() - before or command.poll() is not None)
        command.send_signal(signal.SIGSTOP)  # or it might finish meanwhile
        assert not is_free(workdir), sign
        family = descendants(command)
    finally:
        command.kill()
    if job_too:
        family[0].kill()
    deadline = time.monotonic() + 10
    assert command.wait() == -9
    until(lambda: is_free(workdir) and not any(map(is_alive, family)), deadline - time.monotonic())


def test_a_run_that_is_killed_in_every_stage_ends_as_an_undisturbed_one(folder):
    workdir, finished = folder / "killed", {}
    # Each with whether the job is killed too, as by a lack of memory. Its engine then works on for some
    # seconds, so that is done in an engine's last stage, which leaves the next sign to be written.
    signs = {
        "tables/*/*.parquet": False,
        "tables/*/_delta_log/*.json": True,
        "stages/search-*/trials/*.json": False,
        "stages/pretraining-*/checkpoint.safetensors": False,
        "stages/finetuning-*/checkpoint.safetensors": True,
        "stages/blending-*/manifest.json": False,  # just before the refit
    }
    for sign, job_too in signs.items():
        kill_at(sign, folder, workdir, job_too)
        assert not (workdir / "results.json").exists()
        finished = written(workdir, "stages/*/trials/*.json", "stages/*/manifest.json") | finished

    assert tabfraud(*on(folder, workdir, "run")).returncode == 0
    assert outcome(workdir) == outcome(folder / "run")
    assert finished.items() <= written(workdir, "stages/*/trials/*.json", "stages/*/manifest.json").items()
    assert progress(workdir / "logs/ray.log", "Pre-training ft-small-ssl").count(0) == 1


def test_a_diverging_network_and_a_damaged_checkpoint_are_named_and_harm_nothing(folder):
    workdir = shutil.copytree(folder / "run", folder / "harmed")
    before = published(workdir)

    diverged = tabfraud(*on(folder, workdir, "run", "finetune.learning_rate=1e30"))
    assert diverged.returncode == 1
    assert "is not finite" in diverged.stderr
    assert "cut short" not in diverged.stdout  # a restart would only repeat it

    (stage,) = workdir.glob("stages/pretraining-*")
    (stage / "manifest.json").unlink()
    (stage / "checkpoint.safetensors").write_bytes((stage / "encoder.safetensors").read_bytes()[:-100])
    damaged = tabfraud(*on(folder, workdir, "run"))
    assert damaged.returncode == 1
    assert f"{stage}/checkpoint.safetensors: The checkpoint is damaged" in damaged.stderr
    assert "Traceback" not in diverged.stderr + damaged.stderr
    assert published(workdir) == before


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", disk], check=False).returncode:
        pytest.skip("It takes root to mount a small disk.")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def fill(disk):
    with (disk / "filler").open("ab", buffering=0) as file, pytest.raises(OSError, match=str(errno.ENOSPC)):  # noqa: PT012
        while True:
            file.write(bytes(4096))


def test_a_full_disk_is_named_in_every_stage_and_harms_no_earlier_result(folder, small_disk, tmp_path):
    workdir = shutil.copytree(folder / "run", small_disk / "run")
    before = published(workdir)
    fill(small_disk)
    attempts = [tabfraud(*on(folder, workdir, "tune", "search.trials=3"))]  # its log is what fails

    # With the logs elsewhere, each stage gets as far as its own first write.
    (workdir / "logs").rename(small_disk / "old-logs")
    (workdir / "logs").symlink_to(tmp_path)
    fill(small_disk)
    attempts += [
        tabfraud(*on(folder, workdir, "prepare", "seed=1")),
        tabfraud(*on(folder, workdir, "tune", "search.trials=3")),
        tabfraud(*on(folder, workdir, "pretrain", "pretrain.epochs=1")),
        tabfraud(*on(folder, workdir, "finetune", "finetune.epochs=1")),
        tabfraud(*on(folder, workdir, "report", "decisions.review_budget=0.05")),
        tabfraud("score", workdir / "model", folder / "traffic.parquet", "-o", workdir / "scores.csv"),
    ]
    for attempt in attempts:
        assert (attempt.returncode, attempt.stderr[:21]) == (1, "Error: A disk is full"), attempt
    assert published(workdir) == before
    assert not (workdir / "scores.csv").exists()
    assert load_bundle(workdir / "model").name == outcome(folder / "run")[1]["recommended"]

    os.truncate(small_disk / "filler", 0)
    again = tabfraud(*on(folder, workdir, "run"))
    assert again.stdout.startswith("The tables are up to date.\nEvery model is trained already."), again
    assert outcome(workdir) == outcome(folder / "run")


def test_trees_and_networks_may_train_at_once_and_share_their_soft_labels(folder):
    workdir = folder / "at-once"
    for tables in ("tables", "refit/tables"):
        shutil.copytree(folder / "run" / tables, workdir / tables)
    _, *arguments = on(folder, workdir, None, "models=[blend]")
    jobs = [
        subprocess.Popen(
            [sys.executable, "-m", f"ray_jobs.{stage}", *arguments], stdout=subprocess.PIPE, text=True
        )
        for stage in ("tune", "finetune")
    ]
    printed = "".join(job.communicate(timeout=1200)[0] for job in jobs)
    assert [job.returncode for job in jobs] == [0, 0]
    assert len(list(workdir.glob("refit/stages/blending-*/manifest.json"))) == 1
    assert printed.count("Estimating the blocked rows' labels 0/1") == 2  # for the run, and for the refit
    kinds = sorted(file.parent.name.partition("-")[0] for file in workdir.glob("stages/*/manifest.json"))
    # The job that ends last blends.
    assert kinds == [
        "blending",
        "boosting",
        "finetuning",
        "imputing",
        "search",
    ]
