"""A cluster on this machine's loopback: Spark with two workers, Ray with two nodes, and an S3 store.

    eval "$(python infra/local_cluster.py start)"
    python infra/local_cluster.py stop

`start` prints the variables under which spark-submit, ray job submit and tabfraud use it. Its folder keeps the
logs, and the store's content from one start to the next.
"""

import argparse
import json
import os
import random
import secrets
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil
from pyarrow.fs import S3FileSystem

from fraud_models.errors import TabfraudError
from fraud_models.toolchain import (
    DELTA_SETTINGS,
    cache_folder,
    conda_install,
    java_home,
    s3_settings,
    spark_jars,
)
from ray_jobs.cluster import loopback_environment

HOST, BUCKET, BIN = "127.0.0.1", "tabfraud", Path(sys.executable).parent
_STORE_PORTS = [
    f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
]
_PORTS = [*_STORE_PORTS, "spark", "spark-ui", "ray", "ray-dashboard", "ray-agent"]
_PORT_RANGE = range(20_000, 32_768)
_START_SECONDS = 300
# These would lead elsewhere.
UNSET = (
    "AWS_SESSION_TOKEN",
    "AWS_ENDPOINT_URL_S3",
    "AWS_PROFILE",
    "RAY_ADDRESS",
    "RAY_AUTH_TOKEN",
)


def free_ports() -> Iterator[int]:
    """Above those of Ray's workers, and below those that the system hands out, so that they stay free."""
    for port in random.SystemRandom().sample(_PORT_RANGE, len(_PORT_RANGE)):
        with suppress(OSError):
            socket.create_server((HOST, port)).close()
            yield port


@dataclass(frozen=True)
class Cluster:
    folder: Path
    ports: dict[str, int]
    keys: dict[str, str]

    @staticmethod
    def at(folder: Path) -> Cluster:
        """Ports and keys are chosen once, because the store's files refer to them."""
        folder = folder.resolve()
        if not (file := folder / "cluster.json").exists():
            folder.mkdir(parents=True, exist_ok=True)
            ports = dict(zip(_PORTS, free_ports(), strict=False))
            keys = {name: secrets.token_hex(16) for name in ("access", "secret", "spark")}
            _write_private(file, json.dumps({"ports": ports, "keys": keys}))
        return Cluster(folder, **json.loads(file.read_text()))

    def address(self, name: str) -> str:
        return f"{HOST}:{self.ports[name]}"

    @property
    def environment(self) -> dict[str, str]:
        ray = loopback_environment(self.folder / "home")
        return {name: value for name, value in ray.items() if name != "HOME"} | {
            "RAY_API_SERVER_ADDRESS": f"http://{self.address('ray-dashboard')}",
            "AWS_ENDPOINT_URL": f"http://{self.address('s3.port')}",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": self.keys["access"],
            "AWS_SECRET_ACCESS_KEY": self.keys["secret"],
            "AWS_EC2_METADATA_DISABLED": "true",
            "SPARK_CONF_DIR": str(self.folder / "spark"),
            "SPARK_LOCAL_IP": HOST,
            "PYSPARK_PYTHON": sys.executable,
            "JAVA_HOME": str(java_home()),
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        }

    @property
    def keeper(self) -> psutil.Process | None:
        """The process that all others descend from."""
        with suppress(FileNotFoundError, psutil.Error):
            process = psutil.Process(int((self.folder / "keeper.pid").read_text()))
            if process.cmdline()[-3:] == ["keep", "--folder", str(self.folder)]:
                return process
        return None

    def start(self) -> None:
        """Returns once every part answers."""
        if shlex.quote(sys.executable) != sys.executable:
            raise TabfraudError(
                f"Ray's job server cannot start {sys.executable}. Install in a path without spaces."
            )
        if not self.keeper:
            _weed()  # these two fetch what is missing here, where a failure is seen
            spark_jars(s3=True)
            (self.folder / "ready").unlink(missing_ok=True)
            inherited = {name: value for name, value in os.environ.items() if name not in UNSET}
            command = [sys.executable, __file__, "keep", "--folder", str(self.folder)]
            keeper = self._spawn("keeper", command, env=inherited | self.environment, start_new_session=True)
            (self.folder / "keeper.pid").write_text(str(keeper.pid))
        while not (self.folder / "ready").exists():
            if not self.keeper:
                raise TabfraudError(f"The cluster did not start. See the logs in {self.folder}.")
            time.sleep(0.2)

    def stop(self) -> None:
        if keeper := self.keeper:
            keeper.terminate()
            while self.keeper:
                time.sleep(0.1)

    def keep(self) -> None:
        """Starts every part, and stops them all when it is told to stop."""
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt), ExitStack() as stack:
            # Ray keeps sockets there, and their paths must be short.
            ray_folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp"))
            stack.callback(_stop_descendants)
            self._start_store()
            self._start_spark()
            replace_lost_node = self._start_ray(Path(ray_folder))
            _wait_until(self._has_bucket, self._has_spark_workers)
            (self.folder / "ready").touch()
            while True:
                time.sleep(1)
                replace_lost_node()

    def _spawn(self, name: str, command: list[str], **options: object) -> subprocess.Popen[bytes]:
        (self.folder / name).mkdir(exist_ok=True)
        with (self.folder / f"{name}.log").open("w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            return subprocess.Popen(command, cwd=self.folder / name, **streams, **options)  # type: ignore[call-overload]

    def _start_store(self) -> None:
        credentials = [{"accessKey": self.keys["access"], "secretKey": self.keys["secret"]}]
        identity = {"name": "tabfraud", "credentials": credentials, "actions": ["Admin"]}
        _write_private(self.folder / "store.json", json.dumps({"identities": [identity]}))
        options = [f"-{name}={self.ports[name]}" for name in _STORE_PORTS]
        options += [f"-ip={HOST}", f"-ip.bind={HOST}", "-master.telemetry=false", "-s3.port.iceberg=0"]
        options += ["-dir=.", "-volume.max=0", "-master.volumeSizeLimitMB=1024", "-volume.preStopSeconds=0"]
        options += ["-s3", "-s3.config=../store.json"]
        # With our environment, it would log the id of a key found there.
        self._spawn("store", [_weed(), "server", *options], env={})

    def _has_bucket(self) -> bool:
        store = S3FileSystem(endpoint_override=os.environ["AWS_ENDPOINT_URL"], allow_bucket_creation=True)
        store.create_dir(BUCKET)
        store.open_output_stream(f"{BUCKET}/.writable").close()
        return True

    def _start_spark(self) -> None:
        master, jars = f"spark://{self.address('spark')}", os.pathsep.join(map(str, spark_jars(s3=True)))
        settings = DELTA_SETTINGS | s3_settings()
        settings |= {
            "spark.master": master,
            "spark.master.rest.enabled": "false",
            "spark.authenticate": "true",
            "spark.authenticate.secret": self.keys["spark"],
            "spark.driver.host": HOST,
            "spark.driver.memory": "2g",
            "spark.executor.memory": "3g",
            "spark.driver.extraClassPath": jars,
            "spark.executor.extraClassPath": jars,
            "spark.sql.shuffle.partitions": str(4 * _cores_each()),
            "spark.databricks.delta.snapshotPartitions": "2",
        }
        (self.folder / "spark").mkdir(exist_ok=True)
        lines = (f"{key} {value}\n" for key, value in settings.items())
        _write_private(self.folder / "spark/spark-defaults.conf", "".join(lines))
        spark_class, package = str(BIN / "spark-class"), "org.apache.spark.deploy"
        options = ["--port", str(self.ports["spark"]), "--webui-port", str(self.ports["spark-ui"])]
        self._spawn("spark", [spark_class, f"{package}.master.Master", "--host", HOST, *options])
        for name in ("spark-worker-1", "spark-worker-2"):
            options = ["--host", HOST, "--webui-port", "0", "--work-dir", str(self.folder / name)]
            options += ["--cores", str(_cores_each()), "--memory", "3g"]
            self._spawn(name, [spark_class, f"{package}.worker.Worker", *options, master])

    def _has_spark_workers(self) -> bool:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{self.address('spark-ui')}/json/", timeout=10) as answer:
            return json.load(answer)["aliveworkers"] == 2

    def _start_ray(self, folder: Path) -> Callable[[], None]:
        """On loopback, `ray start` refuses to join a head, so the nodes come from Ray's own class for this."""
        os.environ.update(loopback_environment(self.folder / "home"), RAY_TMPDIR=str(folder))
        from ray.cluster_utils import Cluster as RayCluster

        cluster = RayCluster(shutdown_at_exit=False)
        add_node = partial(cluster.add_node, num_cpus=_cores_each())
        add_node(
            gcs_server_port=self.ports["ray"],
            include_dashboard=True,
            dashboard_port=self.ports["ray-dashboard"],
            dashboard_agent_listen_port=self.ports["ray-agent"],
        )
        add_node()
        (self.folder / "ray").unlink(missing_ok=True)
        (self.folder / "ray").symlink_to(folder / "ray/session_latest/logs")

        def replace_lost_node() -> None:
            """As Kubernetes would."""
            (node,) = cluster.worker_nodes
            if "raylet" in dict(node.dead_processes()):
                cluster.remove_node(node, allow_graceful=False)
                add_node()

        return replace_lost_node


def _cores_each() -> int:
    return max((os.cpu_count() or 2) // 2, 1)


def _write_private(file: Path, text: str) -> None:
    file.touch(mode=0o600)
    file.write_text(text)


def _weed() -> str:
    own = cache_folder() / "seaweedfs"
    path = f"{os.environ['PATH']}{os.pathsep}{own / 'bin'}"
    if not shutil.which("weed", path=path):
        conda_install("seaweedfs=4.18", own)
    if weed := shutil.which("weed", path=path):
        return weed
    raise TabfraudError("The store needs SeaweedFS: put `weed` on PATH, or micromamba to install it with.")


def _wait_until(*checks: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _START_SECONDS
    for check in checks:
        while True:
            with suppress(OSError):
                if check():
                    break
            if time.monotonic() > deadline:
                raise TabfraudError(f"After {_START_SECONDS} s, {check.__name__} is still false.")
            time.sleep(0.5)


def _stop_descendants() -> None:
    family = psutil.Process().children(recursive=True)
    for stop in (psutil.Process.terminate, psutil.Process.kill):
        for process in family:
            with suppress(psutil.NoSuchProcess):
                stop(process)
        _, family = psutil.wait_procs(family, timeout=5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["start", "stop", "keep"], metavar="{start,stop}")
    parser.add_argument("--folder", type=Path, default=Path("runs/cluster"), help="default: runs/cluster")
    arguments = parser.parse_args()
    cluster = Cluster.at(arguments.folder)
    if arguments.action == "stop" and not cluster.keeper:
        sys.exit(f"No cluster is running from {cluster.folder}.")
    try:
        getattr(cluster, arguments.action)()
    except TabfraudError as error:
        sys.exit(f"Error: {error}")
    if arguments.action == "start":
        print("unset", *UNSET)
        print("\n".join(f"export {name}={shlex.quote(value)}" for name, value in cluster.environment.items()))
        print(
            f"Store: s3://{BUCKET}\n"
            f"Spark: spark://{cluster.address('spark')}, shown at http://{cluster.address('spark-ui')}\n"
            f"Ray:   {cluster.address('ray')}, shown at http://{cluster.address('ray-dashboard')}",
            file=sys.stderr,
        )


if __name__ == "__main__":
    main()
