import numpy as np
import onnxruntime
import pytest
import torch

from fraud_models.learners.networks.training.export import to_onnx
from fraud_models.learners.networks.training.loop import predict
from tests.fraud_models.learners.networks.training.toy import CPU, toy_batch, toy_objective


@pytest.mark.parametrize(
    ("n_numbers", "cardinalities", "paper"),
    [(3, [4, 70], False), (3, [4], True), (1, [], False), (0, [5], False)],
)
def test_onnxruntime_gives_the_margins_of_predict(n_numbers, cardinalities, paper):
    model = toy_objective("supervised", n_numbers, cardinalities, paper=paper)
    torch.nn.init.normal_(model.encoder.tokenizer.numbers, std=0.1)
    session = onnxruntime.InferenceSession(to_onnx(model), providers=["CPUExecutionProvider"])
    for n_rows in (1, 300):
        batch = toy_batch(n_rows, n_numbers, cardinalities)
        inputs = {"numbers": batch.numbers, "categories": batch.categories.astype(np.int64)}
        (margins,) = session.run(["margin"], {name: x for name, x in inputs.items() if x.size})
        np.testing.assert_allclose(margins, predict(model, batch, CPU), atol=1e-5, strict=True)


def test_the_bytes_repeat_and_name_no_file():
    model = toy_objective("supervised")
    data = to_onnx(model)
    assert data == to_onnx(toy_objective("supervised"))
    assert b".py" not in data
    assert model.training
