import pytest

from fraud_models.errors import TabfraudError
from fraud_models.learners.networks.training.checkpoint import dump_weights, load_state, load_weights
from tests.fraud_models.learners.networks.training.toy import toy_objective


def test_a_pre_trained_encoder_loads_into_a_classifier():
    saved = dump_weights(toy_objective("ssl").encoder)
    encoder = toy_objective("supervised", seed=1).encoder
    assert dump_weights(encoder) != saved
    load_weights(encoder, saved)
    assert dump_weights(encoder) == saved


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-1],
        lambda data: data[:-500] + bytes([data[-500] ^ 1]) + data[-499:],
        lambda data: data.replace(b"head.bias", b"head.bios"),
    ],
    ids=["empty", "cut short", "one bit of a weight", "a name"],
)
def test_damage_is_noticed(damage):
    model = toy_objective("supervised")
    data = damage(dump_weights(model))
    with pytest.raises(TabfraudError, match="damaged"):
        load_weights(model, data)
    with pytest.raises(TabfraudError, match="damaged"):
        load_state(data)


def test_the_wrong_file_is_refused():
    data = dump_weights(toy_objective("supervised", n_numbers=5))
    with pytest.raises(TabfraudError, match="another network"):
        load_weights(toy_objective("supervised"), data)
    with pytest.raises(TabfraudError, match="weights only"):
        load_state(data)
