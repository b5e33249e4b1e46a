import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from deltalake.exceptions import TableNotFoundError
from pyarrow.fs import S3FileSystem

from fraud_models.storage.delta import open_delta
from fraud_models.storage.location import Location


class EmptyBucket(BaseHTTPRequestHandler):
    """Notes the region that each request is signed for."""

    def do_GET(self):
        self.server.regions.add(re.search(r"/([\w-]+)/s3/aws4_request", self.headers["Authorization"])[1])
        self.send_response(200 if "list-type" in self.path else 404)
        self.end_headers()
        self.wfile.write(b"<ListBucketResult></ListBucketResult>")


@pytest.fixture
def store(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), EmptyBucket) as server:
        server.regions, server.endpoint = set(), f"http://127.0.0.1:{server.server_port}"
        for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
            monkeypatch.setenv(name, server.endpoint)
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            monkeypatch.setenv(name, "made-up")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("variable", ["AWS_REGION", "AWS_DEFAULT_REGION"])
def test_a_table_is_asked_for_in_its_buckets_region_and_not_the_users(store, monkeypatch, variable):
    monkeypatch.setenv(variable, "us-east-1")
    found = S3FileSystem(region="eu-west-2", endpoint_override=store.endpoint)  # as Amazon would tell pyarrow
    monkeypatch.setattr("fraud_models.storage.location._file_system", lambda root: found)
    for _ in range(8):  # where an option and a variable disagree, deltalake may pick either
        with pytest.raises(TableNotFoundError):
            open_delta(Location("s3://bucket/table"))
    assert store.regions == {"eu-west-2"}
