"""The second paper's network, or an ensemble of them: a short fit that can train on from an earlier one."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit

from fraud_models.config.models import MODELS, Model, Size
from fraud_models.config.training import TransformerSize
from fraud_models.data.batch import Batch
from fraud_models.data.tables.sample import sample_labelled
from fraud_models.data.tables.tables import Tables
from fraud_models.learners.networks.architecture import architecture
from fraud_models.learners.networks.learners import ENCODER_FILE, MODEL_FILE, Pretraining
from fraud_models.learners.networks.training.schedule import schedule
from fraud_models.learners.soft_labels.rows import training_rows
from fraud_models.learners.work import Fitted, Learner, Task, Work
from fraud_models.storage.location import Location
from fraud_models.storage.stage import Stage

if TYPE_CHECKING:
    from fraud_models.learners.networks.objectives.supervised import Committee

BATCH_ROWS = 256
FRAUDS_PER_BATCH = 32
# How often a fit sees each fraud, and the fewest and most steps that it takes.
FIRST_FIT = (25, 200, 5000)
LATER_FIT = (6, 4, 2000)
AVERAGED_STEPS = 30
STATE_FILE = "checkpoint.safetensors"


@dataclass(frozen=True)
class Incremental(Learner):
    """It uses one thread, so the same rows and seed give the same model in a backtest and in an update."""

    size: Size
    n_members: int
    diversity: float
    start: Pretraining | None
    # A stage with the pre-trained encoder, if there is one, and the state to train on from.
    earlier: str | None
    trains_on: bool
    library = "torch"
    max_threads = 1

    @classmethod
    def of(cls, model: Model, task: Task) -> "Incremental":
        name, settings = task.config.daily.network, task.settings
        network = replace(model, size="tabm-small") if name == "tabm" else MODELS[name]
        assert network.size
        has_encoder = task.earlier and ENCODER_FILE in Stage(Location(task.earlier)).manifest["files"]
        trains_on = bool(task.earlier and settings.get("trains_on"))
        usual_size = task.config.networks.model_copy(update={"transformer": TransformerSize()})
        usual = task.config.model_copy(update={"preset": "default", "networks": usual_size})
        ours = replace(task, config=usual, encoders=None)
        return cls(
            task.seed,
            training_rows(model, task)[0],
            network.size,
            settings.get("members", 1),
            settings.get("diversity", 0.0),
            None if has_encoder or trains_on else Pretraining.of(network, ours),
            task.earlier,
            trains_on,
            scored=task.scored,
        )

    def needs(self) -> list[Work]:
        return [self.start] if self.start else []

    def recipe(self) -> dict[str, str | None]:
        return super().recipe() | {"backbone": "TabM" if self.size == "tabm-small" else f"FT-{self.size}"}

    def fit(self, tables: Tables, n_threads: int) -> Fitted:
        """Training on keeps the optimiser's moments and the average of the weights, which spans several days."""
        import torch

        from fraud_models.learners.networks.training.checkpoint import dump_state, load_state
        from fraud_models.learners.networks.training.export import to_onnx
        from fraud_models.learners.networks.training.loop import fit, predict

        torch.set_num_threads(1)
        cpu, before = torch.device("cpu"), self.start.stage(tables) if self.start else None
        before = before or (Stage(Location(self.earlier)) if self.earlier else None)
        files = before.read_all() if before else {}
        files = {name: files[name] for name in files.keys() & {ENCODER_FILE, STATE_FILE}}
        committee, states = self._build(tables, files.get(ENCODER_FILE)), []
        if resume := load_state(files[STATE_FILE]) if self.trains_on else None:
            committee.load_state_dict(resume.best)
        if rows := sample_labelled(tables, self.train, self.seed):
            n_passes, least, most = LATER_FIT if resume else FIRST_FIT
            n_steps = min(max(math.ceil(n_passes * rows.label.sum() / FRAUDS_PER_BATCH), least), most)
            risk = expit(predict(committee, rows, cpu), dtype=float) if resume else np.ones(len(rows))
            plan = schedule("supervised", self.size, paper=False, n_rows=len(rows))
            fit(
                committee,
                train=lambda _: rich_in_frauds(rows, risk, n_steps, self.seed),
                valid=None,
                schedule=replace(
                    plan,
                    epochs=1,
                    max_steps_per_epoch=None,
                    averaging_steps=AVERAGED_STEPS,
                    mixed_precision=False,
                ),
                seed=self.seed,
                device=cpu,
                resume=resume,
                on_epoch=lambda state: states.append(state),
            )
            files[STATE_FILE] = dump_state(replace(states[-1], history=[]))
        return Fitted(
            members=[{"file": MODEL_FILE}],
            files={**dict(sorted(files.items())), MODEL_FILE: to_onnx(committee)},
            scores=self.score(tables, lambda batch: predict(committee, batch, cpu)),
            settings={"members": self.n_members, "diversity": self.diversity},
        )

    def _build(self, tables: Tables, pretrained: bytes | None) -> "Committee":
        import torch

        from fraud_models.learners.networks.objectives.supervised import Committee, classifier
        from fraud_models.learners.networks.trainer import build_encoder
        from fraud_models.learners.networks.training.checkpoint import load_weights

        torch.manual_seed(self.seed)
        shape = architecture(self.size, paper=False)
        encoders = [build_encoder(tables.transform, shape) for _ in range(self.n_members)]
        if pretrained:
            for encoder in encoders:
                load_weights(encoder, pretrained)
        return Committee(list(map(classifier, encoders)), diversity=self.diversity)


def rich_in_frauds(rows: Batch, risk: np.ndarray, n_steps: int, seed: int) -> Iterator[Batch]:
    """Batches with a fixed number of frauds, in which half of the genuine rows are drawn by their `risk`.

    The weights undo both, so the loss is still that of `rows`.
    """
    rng, classes = np.random.default_rng(seed), []
    risk = np.maximum(risk, 1e-12)
    favour = np.where(rows.label == 0, 1 + risk / np.average(risk, weights=rows.weight * (1 - rows.label)), 1)
    for label, size in ((0, BATCH_ROWS - FRAUDS_PER_BATCH), (1, FRAUDS_PER_BATCH)):
        own, n_draws = rng.permutation(np.flatnonzero(rows.label == label)), n_steps * size
        # Evenly spaced draws take each row about as often as its mass says, and none twice without need.
        mass = np.cumsum(rows.weight[own] * favour[own])
        drawn = own[mass.searchsorted((np.arange(n_draws) + 0.5) * mass[-1] / n_draws)]
        drawn = rng.permutation(drawn).reshape(n_steps, size)
        classes.append((drawn, mass[-1] / size / favour[drawn]))
    chosen, weights = (np.hstack(parts) for parts in zip(*classes, strict=True))
    return (replace(rows[i], weight=w.astype(np.float32)) for i, w in zip(chosen, weights, strict=True))
