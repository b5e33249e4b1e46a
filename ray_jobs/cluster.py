"""The one place that starts Ray, or joins it."""

import os
import secrets
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from fraud_models.config.schema import Config
from fraud_models.progress import say
from fraud_models.storage.layout import LOGS
from fraud_models.storage.location import Location
from fraud_models.toolchain import cache_folder

_FOR_EVERY_JOB = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DEDUP_LOGS": "0",  # or progress lines would be held back as repeats
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_TRAIN_ENABLE_PRINT_PATCH": "0",  # or a worker's every line would come twice
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "3600",  # the search keeps its own record of finished trials
}
WORKER_ENVIRONMENT = {
    "OMP_WAIT_POLICY": "PASSIVE",  # threads that spin are many times slower once a core is shared
    # Or glibc hands large tensors back to the system, and every step pays for their pages again.
    "MALLOC_MMAP_THRESHOLD_": str(2**30),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
}
_OBJECT_STORE_BYTES = 200 * 2**20  # no data passes through it


def loopback_environment(home: Path) -> dict[str, str]:
    """The variables under which Ray listens on loopback only and calls no outside address.

    Ray asks the cloud metadata addresses who runs it, even with usage statistics off, unless it finds a
    cluster file in the home folder. So it starts with `home`, which this function prepares, in that role.
    """
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    _write_once(home / "ray_bootstrap_config.yaml", "{}")
    _write_once(token := home / "auth_token", secrets.token_hex(32))
    return {
        "HOME": str(home),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN_PATH": str(token),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled:",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, binds to loopback on Linux too
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "NCCL_SOCKET_IFNAME": "lo",
    }


def _write_once(file: Path, text: str) -> None:
    """Whole or not at all, and for its owner alone. Of two jobs that start together, the first wins."""
    with tempfile.NamedTemporaryFile(dir=file.parent, buffering=0) as draft, suppress(FileExistsError):
        draft.write(text.encode())
        os.link(draft.name, file)


def cluster_address(config: Config) -> str | None:
    submitted = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
    return os.environ.get("RAY_ADDRESS", "auto") if submitted else config.resources.ray_address


@contextmanager
def ray_cluster(config: Config) -> Iterator[None]:
    """The cluster that submitted this job, or the configured one, or else one started and stopped here."""
    for name, value in _FOR_EVERY_JOB.items():
        os.environ.setdefault(name, value)
    address = cluster_address(config)
    with _joined(address) if address else _embedded(config):
        yield


@contextmanager
def _joined(address: str) -> Iterator[None]:
    import ray

    with ray.init(address=address) as context:
        if context.dashboard_url:
            say("note", f"Ray's dashboard: http://{context.dashboard_url}")
        yield


@contextmanager
def _embedded(config: Config) -> Iterator[None]:
    if "ray" in sys.modules:
        raise RuntimeError("Ray was imported before its loopback settings were made.")
    real_home = str(Path.home())
    environment = loopback_environment(cache_folder() / "ray")
    os.environ.update(environment)
    for name in ("RAY_AUTH_TOKEN", "RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):
        os.environ.pop(name, None)  # another cluster's, which Ray Train would call from this one
    # Ray keeps sockets here, and their paths must be short.
    folder = tempfile.mkdtemp(prefix="ray-", dir=None if len(tempfile.gettempdir()) < 24 else "/tmp")
    import ray

    try:
        context = ray.init(
            address="local",
            num_cpus=config.resources.cpus,
            object_store_memory=_OBJECT_STORE_BYTES,
            dashboard_host="127.0.0.1",
            runtime_env={
                "env_vars": {"HOME": real_home},  # workers may need ~/.aws
                "py_executable": shlex.quote(sys.executable),  # Ray gives it to a shell as it is
            },
            _temp_dir=folder,
        )
        os.environ["HOME"] = real_home
        token = environment["RAY_AUTH_TOKEN_PATH"]
        say(
            "note",
            f"Ray's dashboard, while this runs: http://{context.dashboard_url} (its token is in {token})",
        )
        yield
    except Exception:
        logs = Location(config.workdir) / LOGS / "ray"
        if logs.is_local and (Path(folder) / "session_latest/logs").exists():
            shutil.copytree(Path(folder) / "session_latest/logs", logs.path, dirs_exist_ok=True)
        raise
    finally:
        ray.shutdown()
        shutil.rmtree(folder, ignore_errors=True)


def results_of(tasks: list[Any]) -> list[Any]:
    """Waits for Ray tasks, and raises a task's own error, so that its message and exit status arrive."""
    import ray

    try:
        return ray.get(tasks)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
