import sys
from pathlib import Path

from fraud_models import load_bundle
from tests.fraud_models.bundle.kept import FOLDER, ROWS
from tests.servers import Client, free_port, running

ON_AN_EMBEDDED_RAY = """
import signal, sys, time
from fraud_models.config.schema import Config
from ray_jobs.cluster import ray_cluster

signal.signal(signal.SIGTERM, signal.default_int_handler)
with ray_cluster(Config(workdir=".", data={"source": "", "label": "y"}, resources={"cpus": 2})):
    from ray import serve
    from examples.ray_serve import build

    serve.start(http_options={"host": "127.0.0.1", "port": int(sys.argv[2])})
    serve.run(build({"bundle": sys.argv[1]}))
    time.sleep(600)
"""


def test_the_example_serves_the_same_scores_on_two_replicas(tmp_path):
    client, model, payment = (
        Client(free_port(), "secret"),
        load_bundle(FOLDER / "network"),
        ROWS.to_pylist()[0],
    )
    command = [sys.executable, "-c", ON_AN_EMBEDDED_RAY, FOLDER / "network", str(client.port)]
    root = str(Path(__file__).parents[2])
    # For a busy machine.
    patience = {
        "RAY_worker_niceness": "0",
        "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "60",
    }
    with running(command, client, tmp_path / "log", TABFRAUD_TOKEN="secret", PYTHONPATH=root, **patience):
        for _ in range(10):
            assert client.post("/score", payment) == (200, model.decide(payment) | {"release": model.release})
        assert Client(client.port).post("/score", payment)[0] == 401
