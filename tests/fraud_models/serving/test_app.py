import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from fraud_models import load_bundle
from fraud_models.bundle.manifest import Contents
from fraud_models.serving.bodies import MAX_BYTES
from fraud_models.storage.location import Location
from tests.end_to_end.watching import until
from tests.fraud_models.bundle.kept import FOLDER, KINDS, ROWS
from tests.servers import Client, serving
from tests.support import tabfraud

pytestmark = pytest.mark.engine
TREES, PAYMENTS, SECRET = load_bundle(FOLDER / "trees"), ROWS.to_pylist(), "4111-secret"
ONE = PAYMENTS[0]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    log = tmp_path_factory.mktemp("server") / "log"
    with serving(FOLDER / "trees", log) as client:
        yield client
    assert log.read_text() == f"Serving on http://127.0.0.1:{client.port}\n"


def test_an_object_gives_an_object_and_a_list_a_list_with_the_apis_scores(server):
    named = {"release": TREES.release}
    assert server.post("/score", ONE | {"basket": [1, 2]}) == (200, TREES.decide(ONE) | named)
    assert server.post("/explain", [ONE]) == (200, [TREES.decide(ONE, reasons=True) | named])
    assert server.post("/score", []) == (200, [])
    scores = [each["score"] for each in server.post("/score", PAYMENTS)[1]]
    np.testing.assert_allclose(scores, ROWS["trees_score"], atol=1e-6)
    assert server.post("/payments", ONE) == (200, {"recorded": False} | named)


@pytest.mark.parametrize(
    ("path", "body", "status", "named"),
    [
        ("/score", ONE | {"amount": SECRET}, 422, "'amount'"),
        ("/score", ONE | {"amount": [SECRET]}, 422, "'amount'"),
        ("/score", ONE | {"channel": {"a": SECRET}}, 422, "'channel'"),
        ("/score", {key: ONE[key] for key in ONE if key != "ip_risk"}, 422, "'ip_risk'"),
        ("/score", [ONE, ONE, ONE | {"amount": SECRET}], 422, "Item 2 of the list: Column 'amount'"),
        ("/score", [ONE, SECRET], 422, "Item 1"),
        ("/score", {}, 422, "'amount'"),
        ("/score", 5, 422, "JSON object"),
        ("/score", b'{"amount": ', 400, "not JSON"),
        ("/score", b"\xff\xfe\xfd", 400, "not JSON"),
        ("/score", b"[" * 100_000, 400, "not JSON"),
        ("/score", ONE | {"channel": "\ud800"}, 400, "Unicode"),
        ("/score", b" " * (MAX_BYTES + 1), 413, "bytes"),
        ("/score", iter([b" " * 2**20] * 5), 413, "bytes"),
        ("/explain", PAYMENTS, 413, "at most 100"),
        ("/outcomes", {"payment": SECRET, "is_fraud": "yes"}, 422, "'is_fraud'"),
        ("/outcomes", {"is_fraud": True}, 422, "'payment'"),
        ("/scores", ONE, 404, "Not Found"),
    ],
    ids=lambda value: value if isinstance(value, str | int) else "",
)
def test_a_bad_request_is_refused_with_its_cause(server, path, body, status, named):
    found, answer = server.post(path, body)
    assert (found, named in answer["error"], answer["release"]) == (status, True, TREES.release), answer


def test_it_describes_and_counts_itself(server):
    def counted():
        samples = [
            s for family in text_string_to_metric_families(server.get("/metrics")[1]) for s in family.samples
        ]
        return sum(sample.value for sample in samples if sample.name == "tabfraud_decisions_total")

    before = counted()
    server.post("/score", PAYMENTS[:7])
    assert counted() == before + 7
    assert server.get("/health") == (200, {"status": "ok", "name": TREES.name, "release": TREES.release})
    described = server.get("/openapi.json")[1]
    assert described["components"]["schemas"]["Payment"]["required"] == TREES.columns
    assert {"/score", "/explain", "/payments", "/outcomes"} < described["paths"].keys()
    assert server.post("/score", ONE, Origin="http://localhost")[0] == 403


def test_other_machines_are_served_only_with_a_token(tmp_path, monkeypatch):
    monkeypatch.delenv("TABFRAUD_TOKEN", raising=False)
    refused = tabfraud("serve", FOLDER / "trees", "--host=0.0.0.0", "--port=0")
    assert (refused.returncode, "TABFRAUD_TOKEN" in refused.stderr) == (2, True)
    with serving(FOLDER / "trees", tmp_path / "log", token="right") as server:
        assert server.post("/score", ONE)[0] == 200
        for client in (Client(server.port), Client(server.port, "wrong")):
            answers = client.post("/score", ONE), *map(client.get, ("/metrics", "/openapi.json", "/health"))
            assert [status for status, _ in answers] == [401, 401, 401, 200]


def test_releases_fail_no_request_and_each_answer_names_its_own(tmp_path):
    folder, stop = shutil.copytree(FOLDER / "trees", tmp_path / "model"), threading.Event()
    bundles = [Contents.read(Location(FOLDER / kind)) for kind in KINDS]
    expected = {
        each.release: load_bundle(FOLDER / k).score(ONE) for each, k in zip(bundles, KINDS, strict=True)
    }

    def keep_asking():
        while not stop.is_set():
            status, answer = server.post("/score", ONE)
            assert (status, answer["score"]) == (200, expected[answer["release"]])

    with serving(folder, tmp_path / "log") as server, ThreadPoolExecutor() as pool:
        asking = [pool.submit(keep_asking) for _ in range(2)]
        try:
            for bundle in [*reversed(bundles)] * 3:
                bundle.publish(Location(folder))
                until(lambda bundle=bundle: server.get("/health")[1]["release"] == bundle.release, 30)
            shutil.copy(FOLDER / "network/manifest.json", folder)  # without the files that it lists
            until(lambda: server.get("/health")[1]["status"] == "stale", 30)
        finally:
            stop.set()
        for each in asking:
            each.result()
