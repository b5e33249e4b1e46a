"""A trained classifier as an ONNX graph, so that scoring needs no torch."""

import copy
import io
import warnings

import onnx
import torch
from torch import Tensor, nn

from fraud_models.learners.networks.folded_attention import fold_attention
from fraud_models.learners.networks.objectives.supervised import Classifier


class _Outputs(nn.Module):
    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, numbers: Tensor, categories: Tensor) -> tuple[Tensor, Tensor]:
        margins, embeddings = self.classifier.outputs(numbers, categories)
        return margins.mean(0), embeddings


def to_onnx(classifier: Classifier) -> bytes:
    """`numbers` (float32 [B, M]) and `categories` (int64 [B, L]) -> `margin` [B] and `embedding` [B, D].

    A missing number is NaN, and the terms of any exact values follow the numbers.
    An input with no columns is absent from the graph.
    """
    encoder = classifier.encoder
    n_inputs, n_categories = encoder.tokenizer.n_inputs, len(encoder.cardinalities)
    example = torch.zeros(2, n_inputs), torch.zeros(2, n_categories, dtype=torch.int64)
    buffer = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        # The tracing exporter is deprecated, but ten times faster than its successor. The shapes that it
        # warns about freezing are those of the features, which never change.
        warnings.simplefilter("ignore", DeprecationWarning)
        warnings.simplefilter("ignore", torch.jit.TracerWarning)
        torch.onnx.export(
            fold_attention(_Outputs(copy.deepcopy(classifier)).cpu()).eval(),
            example,
            buffer,  # type: ignore[arg-type]
            input_names=["numbers", "categories"],
            output_names=["margin", "embedding"],
            dynamic_axes={name: {0: "rows"} for name in ("numbers", "categories", "margin", "embedding")},
            opset_version=17,
            dynamo=False,
        )
    model = onnx.load_from_string(buffer.getvalue())
    onnx.checker.check_model(model)
    return model.SerializeToString(deterministic=True)
