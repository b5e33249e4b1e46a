"""A new family of models, whole: a logistic regression on the numbers, exported as ONNX."""

from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from sklearn.linear_model import LogisticRegression

from fraud_models.data.batch import Batch
from fraud_models.data.tables.rows import batches
from fraud_models.learners.soft_labels.rows import Imputing, training_rows
from fraud_models.learners.work import Fitted, Learner


@dataclass(frozen=True)
class Linear(Learner):
    imputing: Imputing | None

    @classmethod
    def of(cls, model, task):
        train, _, imputing = training_rows(model, task)
        return cls(task.seed, train, imputing, scored=task.scored)

    def needs(self):
        return [self.imputing] if self.imputing else []

    def fit(self, tables, n_threads):
        rows = Batch.concatenate(list(batches(tables, self.train)))
        # A soft label is a fraud and a genuine row, which share its weight.
        weight = np.concatenate([rows.weight * rows.label, rows.weight * (1 - rows.label)])
        inputs = np.tile(np.nan_to_num(rows.numbers), (2, 1))
        found = LogisticRegression().fit(inputs, np.repeat([1, 0], len(rows)), weight)
        slopes, intercept = found.coef_[0].astype(np.float32), found.intercept_.astype(np.float32)
        return Fitted(
            members=[{"file": "model.onnx"}],
            files={"model.onnx": _graph(slopes, intercept)},
            scores=self.score(tables, lambda batch: np.nan_to_num(batch.numbers) @ slopes + intercept),
            settings={},
        )


def _graph(slopes, intercept):
    constants = {"slopes": slopes, "intercept": intercept, "zero": np.zeros(1, np.float32)}
    nodes = [
        helper.make_node("IsNaN", ["numbers"], ["missing"]),
        helper.make_node("Where", ["missing", "zero", "numbers"], ["filled"]),
        helper.make_node("MatMul", ["filled", "slopes"], ["sum"]),
        helper.make_node("Add", ["sum", "intercept"], ["margin"]),
    ]
    graph = helper.make_graph(
        nodes,
        "linear",
        [helper.make_tensor_value_info("numbers", TensorProto.FLOAT, [None, len(slopes)])],
        [helper.make_tensor_value_info("margin", TensorProto.FLOAT, [None])],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    return helper.make_model(
        graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]
    ).SerializeToString()
