"""A network, or an ensemble of them, that is trained anew or trains on."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import torch
from scipy.special import expit

from fraud_models.config.strategies import Strategy
from fraud_models.data.batch import Batch
from fraud_models.learners.networks.objectives.supervised import Committee, classifier
from fraud_models.learners.networks.trainer import CHECKPOINT_FILE, MODEL_FILE
from fraud_models.learners.networks.training.checkpoint import dump_state, load_state, load_weights
from fraud_models.learners.networks.training.export import to_onnx
from fraud_models.learners.networks.training.loop import fit, predict
from fraud_models.learners.networks.training.schedule import schedule
from fraud_models.learners.networks.training.state import State
from fraud_models.lifecycle.days import Days
from fraud_models.lifecycle.encoder import daily_network, new_encoder, pretrained_encoder

BATCH_ROWS = 256
FRAUDS_PER_BATCH = 32
# How often a fit sees each fraud, and the fewest and most steps that it takes.
FIRST_FIT = (25, 200, 5000)
LATER_FIT = (6, 4, 2000)
AVERAGED_STEPS = 30
_CPU = torch.device("cpu")


class NetworkLearner:
    def __init__(self, strategy: Strategy, days: Days) -> None:
        torch.set_num_threads(1)
        torch.optim.AdamW(
            [torch.zeros(1)]
        )  # the first one spends a second on imports, which is not training time
        self._strategy, self._days = strategy, days
        self._state: State | None = None
        self._pretrained = pretrained_encoder(days)

    def learn(self, rows: Batch, seed: int, margins: np.ndarray | None = None) -> None:
        """Training on keeps the optimiser's moments and the average of the weights, which spans several days."""
        resume = None if margins is None else self._state
        if not resume:
            self._committee = self._build(seed)
        n_passes, least, most = LATER_FIT if resume else FIRST_FIT
        n_steps = min(max(math.ceil(n_passes * rows.label.sum() / FRAUDS_PER_BATCH), least), most)
        plan = schedule("supervised", daily_network(self._days).size, paper=False, n_rows=len(rows))
        plan = replace(
            plan, epochs=1, max_steps_per_epoch=None, averaging_steps=AVERAGED_STEPS, mixed_precision=False
        )
        risk = np.ones(len(rows)) if margins is None else expit(margins, dtype=float)

        def keep(state: State) -> None:
            self._state = replace(state, history=[])

        fit(
            self._committee,
            train=lambda _: rich_in_frauds(rows, risk, n_steps, seed),
            valid=None,
            schedule=plan,
            seed=seed,
            device=_CPU,
            resume=resume,
            on_epoch=keep,
        )

    def margins(self, rows: Batch) -> np.ndarray:
        return predict(self._committee, rows, _CPU)

    def save(self) -> dict[str, bytes]:
        assert self._state
        return {CHECKPOINT_FILE: dump_state(self._state)}

    def restore(self, files: Mapping[str, bytes]) -> None:
        self._state, self._committee = load_state(files[CHECKPOINT_FILE]), self._build(0)
        self._committee.load_state_dict(self._state.best)

    def export(self) -> dict[str, bytes]:
        return {MODEL_FILE: to_onnx(self._committee)}

    def _build(self, seed: int) -> Committee:
        torch.manual_seed(seed)
        n_members = self._days.config.daily.members if self._strategy.ensemble else 1
        encoders = [new_encoder(self._days) for _ in range(n_members)]
        if self._pretrained:
            for encoder in encoders:
                load_weights(encoder, self._pretrained)
        return Committee(list(map(classifier, encoders)), diversity=self._strategy.diversity)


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
