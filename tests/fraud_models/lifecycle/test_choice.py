import numpy as np
import pytest

from fraud_models.data.tables.rows import read_columns
from fraud_models.lifecycle.choice import Choice


@pytest.mark.parametrize(("lead", "winner"), [(-0.5, "blend"), (0.05, "blend"), (1.0, "tabm-imputed")])
def test_the_choice_leaves_the_blend_only_on_clear_evidence(finished, monkeypatch, lead, winner):
    label = read_columns(finished.tables, dict(finished.fits[0].work.scored)["valid"])["label"].to_numpy()
    shared, own = np.random.default_rng(0).normal(size=(2, len(label)))
    scores = {"blend": 1.5 * label + shared, "tabm-imputed": (1.5 + lead) * label + 0.9 * shared + 0.44 * own}
    monkeypatch.setattr(Choice, "_scores", lambda self, fit: scores.get(fit.model, own))
    choice = Choice(finished)
    assert (choice.valid_ap["tabm-imputed"] > choice.valid_ap["blend"]) == (lead > 0)
    assert choice.winner == winner
