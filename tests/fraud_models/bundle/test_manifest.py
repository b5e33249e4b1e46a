import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fraud_models import load_bundle
from fraud_models.bundle.manifest import Contents
from fraud_models.bundle.scorers import Model
from fraud_models.errors import InputError
from fraud_models.storage.location import Location
from tests.fraud_models.bundle.kept import FOLDER, KINDS, ROWS

FILES = sorted(file.name for file in (FOLDER / "trees").iterdir())


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(FOLDER / "trees", tmp_path / "model")


@pytest.mark.parametrize("name", FILES)
def test_a_file_cut_short_or_missing_is_named(copy, name):
    file = copy / name
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(InputError, match=f"damaged: .*{name}"):
        load_bundle(copy)
    file.unlink()
    with pytest.raises(InputError, match=name):
        load_bundle(copy)


@pytest.mark.parametrize(
    "edit",
    [{"id_column": "other"}, {"files": {}}, {"members": []}, {"lineage": []}, {"bundle_format": "1"}],
    ids=str,
)
def test_an_edited_manifest_is_damaged(copy, edit):
    file = copy / "manifest.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | edit))
    with pytest.raises(InputError, match=r"damaged: .*manifest\.json"):
        load_bundle(copy)


def test_a_later_format_asks_for_an_upgrade(copy):
    (copy / "manifest.json").write_text('{"bundle_format": 3}')
    with pytest.raises(InputError, match=r"format 3.*Upgrade"):
        load_bundle(copy)


@pytest.mark.parametrize("n_written", range(len(FILES)))
def test_a_replacement_that_stops_halfway_does_not_load(copy, monkeypatch, n_written):
    write, allowed = Location.write, iter(range(n_written))

    def failing(file, content):
        if next(allowed, None) is None:
            raise OSError("the disk is full")
        write(file, content)

    monkeypatch.setattr(Location, "write", failing)
    with pytest.raises(OSError, match="full"):
        Contents.read(Location(FOLDER / "network")).write(Location(copy))
    with pytest.raises(InputError, match="not a model bundle"):
        load_bundle(copy)


def test_several_members_add_their_weighted_log_odds():
    parts, bundles = zip(
        *((Contents.read(Location(FOLDER / k)), load_bundle(FOLDER / k)) for k in KINDS), strict=True
    )
    members = [
        part.manifest["members"][0] | {"weight": w} for part, w in zip(parts, (0.25, 0.75), strict=True)
    ]
    features = bundles[0].transform.apply(ROWS.to_batches()[0])
    both = Model(members, parts[0].files | parts[1].files, bundles[0].transform)
    trees, network = (bundle.model.margins(*features) for bundle in bundles)
    np.testing.assert_allclose(both.margins(*features), 0.25 * trees + 0.75 * network, atol=1e-6)


def test_readers_always_get_a_whole_bundle_while_it_is_replaced(copy):
    both, folder = [Contents.read(Location(FOLDER / kind)) for kind in KINDS], Location(copy)
    (copy / "notes.txt").write_text("mine")
    with ThreadPoolExecutor(1) as pool:
        publishing = pool.submit(lambda: [both[i % 2].publish(folder) for i in range(60)])
        while not publishing.done():
            assert Contents.read(folder) in both
        publishing.result()
    assert {file.name for file in copy.iterdir()} == {"notes.txt", "manifest.json", *both[1].files}
