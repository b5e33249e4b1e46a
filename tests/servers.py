"""Real servers on loopback, and a client for them."""

import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection

import psutil

from fraud_models.tracking.log import NO_TELEMETRY
from tests.end_to_end.watching import until
from tests.support import TABFRAUD


@dataclass
class Client:
    port: int
    token: str | None = None

    def send(self, method, path, body=None, **headers):
        """The status, and the body, parsed if it is JSON. Bytes and iterators are sent as they are."""
        headers |= {"Authorization": f"Bearer {self.token}"} if self.token else {}
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        is_raw = body is None or isinstance(body, bytes) or hasattr(body, "__next__")
        with suppress(BrokenPipeError, ConnectionResetError):  # a refusal may come before all is sent
            connection.request(method, path, body if is_raw else json.dumps(body, default=str), headers)
        with connection.getresponse() as response:
            content = response.read()
        connection.close()
        return response.status, json.loads(content) if content[:1] in b"[{" else content.decode()

    def post(self, path, body, **headers):
        return self.send("POST", path, body, **headers)

    def get(self, path):
        return self.send("GET", path)

    def is_up(self):
        with suppress(OSError):
            return self.get("/health")[0] == 200


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def running(command, client, log, **environment):
    with log.open("w") as file:
        process = subprocess.Popen(
            command, stdout=file, stderr=file, env=os.environ | environment, cwd=log.parent
        )
    try:
        until(lambda: client.is_up() or process.poll() is not None)
        assert process.poll() is None, log.read_text()[-5000:]
        yield client
    finally:
        family = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(20)
        for each in [process, *family]:
            with suppress(psutil.NoSuchProcess):
                each.kill()


def serving(bundle, log, token=None, program=TABFRAUD):
    client = Client(free_port(), token)
    command = [program, "serve", bundle, f"--port={client.port}"]
    return running(command, client, log, TABFRAUD_TOKEN=token or "")


def mlflow_server(folder, port):
    command = [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1"]
    command += [
        f"--backend-store-uri=sqlite:///{folder}/mlflow.db",
        f"--artifacts-destination={folder}/files",
    ]
    quiet = NO_TELEMETRY | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    return running(command, Client(port), folder / "mlflow.log", **quiet)
