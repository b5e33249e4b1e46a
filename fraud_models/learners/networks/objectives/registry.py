"""Objectives by name."""

from collections.abc import Callable

from fraud_models.learners.networks.encoder import Encoder
from fraud_models.learners.networks.objectives.guided import Guided
from fraud_models.learners.networks.objectives.metric_learning import MetricLearning
from fraud_models.learners.networks.objectives.objective import Objective
from fraud_models.learners.networks.objectives.self_supervised import SelfSupervised
from fraud_models.learners.networks.objectives.supervised import classifier
from fraud_models.learners.networks.training.schedule import ObjectiveName

_BUILDERS: dict[str, Callable[[Encoder, bool], Objective]] = {
    "supervised": lambda encoder, paper: classifier(encoder),
    "ssl": lambda encoder, paper: SelfSupervised(encoder, paper=paper),
    "guided": lambda encoder, paper: Guided(encoder),
    "dml": lambda encoder, paper: MetricLearning(encoder),
}


def build_objective(name: ObjectiveName, encoder: Encoder, *, paper: bool) -> Objective:
    return _BUILDERS[name](encoder, paper)
