from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

from fraud_models.bundle.scorers import Model
from fraud_models.data.batch import MISSING_CODE, OTHER_CODE, Batch
from fraud_models.data.features.exact_values import N_TERMS, ValueTable, telling_numbers
from fraud_models.data.features.fit import fit_quantiles
from fraud_models.data.features.parsing import Notation
from fraud_models.data.features.recode import Recoder
from fraud_models.data.features.transform import FeatureTransform, Numerical
from fraud_models.learners.networks.architecture import architecture
from fraud_models.learners.networks.ft_transformer import FTTransformer
from fraud_models.learners.networks.objectives.supervised import classifier
from fraud_models.learners.networks.tabm import TabM
from fraud_models.learners.networks.tokenizer import Tokenizer
from fraud_models.learners.networks.training.export import to_onnx
from fraud_models.learners.networks.training.loop import predict
from fraud_models.lifecycle.trained import PLAIN_MEMBER

SMOOTH, PRICE, NOISE = range(3)


def priced(n_rows, seed, risks_seed=0):
    """Each of 500 prices has a risk of its own. Another number recurs as often, and tells nothing."""
    rng, prices = np.random.default_rng(seed), np.random.default_rng(0).normal(size=500)
    risky, which = np.random.default_rng([1, risks_seed]).random(500) < 0.2, rng.integers(500, size=n_rows)
    numbers = np.column_stack([rng.normal(size=n_rows), prices[which], rng.choice(prices, n_rows)])
    label = rng.random(n_rows) < 0.05 + 0.5 * risky[which] + 0.2 * (numbers[:, SMOOTH] > 1)
    numbers[rng.random(numbers.shape) < 0.05] = np.nan
    categories, weight = rng.integers(3, size=(n_rows, 1)), np.ones(n_rows, np.float32)
    return Batch(numbers.astype(np.float32), categories.astype(np.int32), label.astype(np.float32), weight)


def terms(table, rows, own=False):
    """From a saved table, which has the terms by fold only for its own rows."""
    extended = ValueTable.from_bytes(*table.to_bytes()[: 1 + own]).extended(rows, own=own).numbers
    np.testing.assert_array_equal(extended[:, : rows.numbers.shape[1]], rows.numbers)
    return extended[:, rows.numbers.shape[1] :]


@pytest.mark.parametrize("seed", range(3))
def test_only_a_number_whose_values_go_on_telling_is_chosen(seed):
    rows = priced(6000, seed)
    assert telling_numbers(rows, None) == telling_numbers(rows, priced(3000, 9)) == [PRICE]
    assert telling_numbers(rows, priced(3000, 9, risks_seed=1)) == []
    assert telling_numbers(replace(rows, numbers=np.full_like(rows.numbers, np.nan)), rows) == []


def test_a_value_is_described_by_its_own_rows_and_an_unseen_one_by_nothing():
    rows, later = priced(3000, 0), priced(500, 1)
    later.numbers[:100, PRICE] += 1e-4
    later.numbers[100:103, PRICE] = -np.inf, np.inf, np.nan
    counts = pd.Series(rows.numbers[:, PRICE]).value_counts()
    n_rows = pd.Series(later.numbers[:, PRICE]).map(counts).fillna(0)
    found = terms(ValueTable.of(rows, [PRICE]), later)
    np.testing.assert_allclose(found[:, 1], n_rows / (n_rows + 1), atol=1e-6)
    assert not found[:103].any()
    assert roc_auc_score(later.label[103:], found[103:, 0]) > 0.65


def test_a_training_row_never_sees_its_own_label():
    rows = priced(3000, 0)
    table = ValueTable.of(rows, [NOISE])
    assert roc_auc_score(rows.label, terms(table, rows)[:, 0]) > 0.7
    assert roc_auc_score(rows.label, terms(table, rows, own=True)[:, 0]) < 0.53


def test_values_that_recur_only_in_equal_rows_get_no_terms_since_no_training_row_would_have_any():
    rows = priced(3000, 0)
    twice = Batch.concatenate([rows, rows])
    found = terms(ValueTable.of(twice, [SMOOTH, PRICE], paired=True), rows).reshape(3000, 3, N_TERMS)
    assert found.any(axis=(0, 2)).tolist() == [False, True, False]


def test_a_pair_of_values_is_described_by_the_rows_that_have_both():
    rows, later = (replace(each, numbers=each.numbers.round(1)) for each in (priced(3000, 0), priced(500, 1)))
    table = ValueTable.of(rows, [SMOOTH, PRICE, NOISE], paired=True)
    found = terms(table, later).reshape(500, 6, N_TERMS)
    for place, columns in enumerate(table.described):
        n_rows = (later.numbers[:, None, columns] == rows.numbers[:, columns]).all(2).sum(1)
        np.testing.assert_allclose(found[:, place, 1], n_rows / (n_rows + 1), atol=1e-6)
    noise = replace(rows, label=np.random.default_rng(5).permutation(rows.label))
    table = ValueTable.of(noise, [PRICE, NOISE], paired=True)
    assert roc_auc_score(noise.label, terms(table, noise)[:, -N_TERMS]) > 0.8
    assert roc_auc_score(noise.label, terms(table, noise, own=True)[:, -N_TERMS]) < 0.54


def test_soft_labels_count_as_none_since_they_echo_the_labels_of_their_value():
    rows = priced(3000, 0)
    by_value = (
        pd.Series(rows.label).groupby(rows.numbers[:, NOISE], dropna=False).transform("mean").to_numpy()
    )
    echoing, flat = (
        replace(rows, label=np.where(np.arange(3000) % 2, rows.label, soft).astype(np.float32))
        for soft in (by_value.clip(0.01, 0.99), 0.5)
    )
    assert NOISE not in telling_numbers(echoing, None)
    found = terms(ValueTable.of(echoing, [NOISE]), rows)
    np.testing.assert_array_equal(found, terms(ValueTable.of(flat, [NOISE]), rows))
    assert 0.3 < found[:, 2].mean() < 0.5


def test_values_are_still_found_in_rows_that_were_stored_under_another_transform():
    prices = np.random.default_rng(0).lognormal(3, 1, 5000).round(2)
    stored, wanted = (
        FeatureTransform([Numerical("price", "price", *fit_quantiles(part))], [], Notation((), ".", ()))
        for part in (prices, prices[:3000])
    )
    through, direct = (
        Batch(
            each.numerical[0].apply(prices)[:, None],
            np.zeros((5000, 0), np.int32),
            prices % 1 > 0.5,
            np.ones(5000),
        )
        for each in (stored, wanted)
    )
    table = ValueTable.of(direct, [0])
    same = terms(table, Recoder(stored, wanted)(through)) == terms(table, direct)
    assert same.all(1).mean() > 0.999


@pytest.mark.parametrize(("kind", "size", "width"), [(FTTransformer, "small", 32), (TabM, "tabm", 128)])
def test_the_exported_graph_finds_the_same_values_and_gives_embeddings(kind, size, width):
    rows, later, shape = priced(3000, 0), priced(300, 1), architecture(size, paper=False)
    network = classifier(kind(n_numbers=3, cardinalities=[3], architecture=shape))
    without, table = predict(network, later, torch.device("cpu")), ValueTable.of(rows, [PRICE, NOISE])
    network.encoder.tokenizer.take_terms(table)
    given = table.extended(later, own=False)
    expected = predict(network, given, torch.device("cpu"))
    assert np.abs(expected - without).max() > 1e-3

    member = PLAIN_MEMBER | {"file": "model.onnx", "values": "values.npz"}
    files = {"model.onnx": to_onnx(network), "values.npz": table.to_bytes()[0]}
    model = Model([member], files, FeatureTransform([], [], Notation((), ".", ())))
    np.testing.assert_allclose(model.margins(later.numbers, later.categories), expected, atol=1e-5)
    embeddings = network.outputs(torch.tensor(given.numbers), torch.tensor(given.categories))[1].detach()
    assert embeddings.shape == (300, width)
    np.testing.assert_allclose(model.embeddings(later.numbers, later.categories), embeddings, atol=1e-4)


def test_training_shows_a_network_unknown_values_and_what_it_never_meets_starts_neutral():
    torch.manual_seed(0)
    tokenizer = Tokenizer(n_numbers=1, cardinalities=[4], architecture=architecture("small", paper=False))
    tokenizer.take_terms(ValueTable.of(priced(100, 0), [0]))
    for training, share in ((True, 0.05), (False, 0)):
        added = tokenizer.exact_values.train(training)(torch.ones(10_000, N_TERMS))
        assert len(added.unique(dim=0)) == 1 + training
        assert (added == 0).float().mean() == pytest.approx(share, abs=0.01)
    numbers = torch.tensor([[np.nan, 0, 0, 0], [0, 0, 0, 0]])
    missing, usual = tokenizer(numbers, torch.tensor([[MISSING_CODE], [OTHER_CODE]]))
    assert torch.equal(missing, usual)
