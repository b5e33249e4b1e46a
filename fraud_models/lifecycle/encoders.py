"""Leaves a run's pre-trained encoders in one folder, which other runs can start from."""

from fraud_models.learners.networks.learners import Pretraining
from fraud_models.lifecycle.plan import Plan
from fraud_models.storage.layout import ENCODERS
from fraud_models.storage.location import Location
from fraud_models.storage.stage import Stage

FORMAT = 1


def publish_encoders(plan: Plan) -> None:
    """The first seed's of each kind. One that started from this very folder is left out, or the run would go stale."""
    files: dict[str, bytes] = {}
    for work in reversed(plan.work(Pretraining)):
        if work.stage(plan.tables).done and not (work.start and _is_own(plan, work.start.folder)):
            files |= work.files(plan.tables)
    stage = Stage(Location(plan.config.workdir) / ENCODERS)
    if files:
        stage.commit((stage.read_all() if stage.done else {}) | files, format=FORMAT)


def _is_own(plan: Plan, folder: str) -> bool:
    return Location(folder) == Location(plan.config.workdir) / ENCODERS
