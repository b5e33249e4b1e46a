import pytest

from fraud_models import load_bundle
from tests.fraud_models.bundle.kept import FOLDER, KINDS


@pytest.fixture(scope="session", params=KINDS)
def kind(request):
    return request.param


@pytest.fixture(scope="session")
def bundle(kind):
    return load_bundle(FOLDER / kind)
