import pytest

from fraud_models.errors import InputError
from fraud_models.storage.location import Location
from tests.support import ROLES, configure


@pytest.mark.parametrize(
    "uri", ["s3://b/x/y/", "s3a://b/x/y", "s3://b/x/./y", "s3://b/x/z/../y", "s3://b//x/y/."]
)
def test_every_spelling_of_a_key_is_one_location(uri):
    assert Location(uri) == Location("s3://b") / "x/y"


@pytest.mark.parametrize("uri", ["s3://key:se/cret@b/x", "s3://b/x?secret_key=se/cret"])
def test_an_address_with_credentials_is_refused_and_not_shown(uri):
    with pytest.raises(InputError, match="credentials") as refusal:
        Location(uri)
    assert "se/cret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("uri", "message"),
    [
        ("dbfs:/mnt/traffic", "cannot use dbfs: addresses.*/dbfs/"),
        ("dbfs:///mnt/traffic", "cannot use dbfs: addresses"),
        ("abfss://container@account.invalid/traffic", "cannot use abfss: addresses"),
        ("hdfs://namenode.invalid:8020/traffic", "cannot use hdfs: addresses"),
        ("hdfs:/traffic", "cannot use hdfs: addresses"),
        ("s3:/bucket/traffic", "must start with s3://"),
        ("s3:///traffic", "must start with s3://"),
    ],
)
def test_an_address_that_would_be_misread_is_refused_by_name(tmp_path, uri, message):
    with pytest.raises(InputError, match=message):
        Location(uri)
    with pytest.raises(InputError, match=message):
        configure(tmp_path, ROLES | {"source": uri})


@pytest.mark.parametrize("prefix", ["", "file:", "file://"])
def test_every_spelling_of_a_local_path_is_one_location(tmp_path, prefix):
    assert Location(f"{prefix}{tmp_path}/at 09:30/x").path == f"{tmp_path}/at 09:30/x"


def test_a_relative_path_never_leaves_its_bucket():
    assert (Location("s3://b/") / "../runs").uri == "s3://b/runs"
    assert [Location(uri).uri for uri in ("s3://b", "s3://b/", "s3://b/..")] == ["s3://b"] * 3
    assert Location("s3://b/a run/x.yaml").parent.uri == "s3://b/a run"
