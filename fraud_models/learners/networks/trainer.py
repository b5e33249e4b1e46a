"""Does the network work of a plan, alone or as one of a group of workers."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import asdict, replace
from itertools import islice
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from fraud_models.data.batch import Batch, fill_missing
from fraud_models.data.features.exact_values import NO_VALUES, ValueTable
from fraud_models.data.features.transform import FeatureTransform
from fraud_models.data.tables.rows import batches
from fraud_models.data.tables.shuffle import (
    Shuffled,
    WithFrauds,
    count_thinned,
    rebatch,
    short_epochs,
    thinned,
)
from fraud_models.data.tables.tables import Tables
from fraud_models.errors import TabfraudError
from fraud_models.learners.exact_values import with_values
from fraud_models.learners.networks.architecture import Architecture
from fraud_models.learners.networks.encoder import Encoder
from fraud_models.learners.networks.ft_transformer import FTTransformer
from fraud_models.learners.networks.learners import (
    ENCODER_FILE,
    MAX_VALID_ROWS,
    MODEL_FILE,
    Finetuning,
    NetworkWork,
    Pretraining,
    Transformer,
)
from fraud_models.learners.networks.objectives.objective import Objective
from fraud_models.learners.networks.objectives.registry import build_objective
from fraud_models.learners.networks.objectives.supervised import Classifier, Supervised
from fraud_models.learners.networks.tabm import TabM
from fraud_models.learners.networks.training.checkpoint import (
    dump_state,
    dump_weights,
    load_state,
    load_weights,
)
from fraud_models.learners.networks.training.export import to_onnx
from fraud_models.learners.networks.training.loop import fit, predict
from fraud_models.learners.networks.training.probe import PROBE_ROWS, fit_head
from fraud_models.learners.networks.training.state import State
from fraud_models.learners.work import Fitted
from fraud_models.progress import Meter

CHECKPOINT_FILE = "checkpoint.safetensors"
_VALID_BATCH_ROWS = 8192

_Epochs = Callable[[int], Iterator[Batch]]


def build_encoder(transform: FeatureTransform, architecture: Architecture) -> Encoder:
    return (TabM if architecture.n_mlps else FTTransformer)(
        n_numbers=len(transform.numerical), cardinalities=transform.cardinalities, architecture=architecture
    )


class NetworkTrainer:
    def __init__(
        self,
        tables: Tables,
        device: torch.device,
        group: dist.ProcessGroup | None = None,
        on_epoch: Callable[[dict[str, Any]], None] = lambda metrics: None,
    ) -> None:
        self._tables, self._device, self._group, self._on_epoch = tables, device, group, on_epoch
        self._rank, self._n_workers = (group.rank(), group.size()) if group else (0, 1)

    def train_all(self, works: dict[NetworkWork, str], *, timed: bool = True) -> None:
        """Skips finished work, and resumes the rest from its last finished epoch."""
        pending = {work: name for work, name in works.items() if not work.stage(self._tables).done}
        self._wait_for_all()  # so that every worker has seen the same stages as finished
        for work, name in pending.items():
            with work.timed(self._tables) if timed else nullcontext():
                self._train_and_save(work, name)
            self._wait_for_all()

    def build(self, work: NetworkWork) -> Objective:
        """With freshly drawn weights."""
        torch.manual_seed(work.seed)
        encoder = build_encoder(self._tables.transform, work.architecture)
        return build_objective(work.objective, encoder, paper=work.paper)

    def training_batches(self, work: NetworkWork, values: ValueTable = NO_VALUES) -> _Epochs:
        rows = (WithFrauds if work.objective == "dml" else Shuffled)(self._tables, work.train, seed=work.seed)
        plan = work.schedule

        def whole_epoch(number: int) -> Iterator[Batch]:
            if work.genuine_share == 1:
                return self._inputs(work, rows.epoch(number, plan.batch_size), values, own=True)
            stream = thinned(rows.epoch(number, _VALID_BATCH_ROWS), work.genuine_share, [work.seed, number])
            return self._inputs(work, rebatch(stream, plan.batch_size), values, own=True)

        n_steps = plan.steps_per_epoch(work.rows_an_epoch(self._tables))
        return short_epochs(whole_epoch, n_steps) if n_steps == plan.max_steps_per_epoch else whole_epoch

    def fit(self, work: Finetuning, name: str) -> Fitted:
        classifier = self.build(work)
        assert isinstance(classifier, Classifier)
        if work.start:
            load_weights(classifier.encoder, work.start.stage(self._tables).read(ENCODER_FILE))
        values = work.exactness.table(self._tables, work.train, work.valid, work.seed)
        classifier.encoder.tokenizer.take_terms(values)
        if work.start and not work.paper and isinstance(classifier, Supervised):
            self._fit_head(classifier, self.training_batches(work, values))
        epochs, valid = self.training_batches(work, values), self._validation_batches(work, values)
        history = self._train(work, name, classifier, epochs, valid)
        files = work.start.files(self._tables) if work.start and not work.paper else {}
        losses = [record.get("valid_loss", -record["epoch"]) for record in history]
        fitted = Fitted(
            members=[
                {
                    "file": MODEL_FILE,
                    "missing_as_zero": work.paper,
                    "transformer": isinstance(work, Transformer),
                }
            ],
            files=files | {MODEL_FILE: to_onnx(classifier)} if self._rank == 0 else {},
            scores=work.score(self._tables, lambda batch: self._margins(work, classifier, batch, values)),
            settings=asdict(work.schedule) | {"best_epoch": int(np.argmin(losses)) + 1},
            history=history,
        )
        return with_values(fitted, values, self._tables)

    def _fit_head(self, classifier: Supervised, epochs: _Epochs) -> None:
        """On one worker, since two machines could round it differently."""
        classifier.to(self._device)
        if self._rank == 0:
            fit_head(classifier, next(rebatch(epochs(0), PROBE_ROWS)), self._device)
        for parameter in classifier.head.parameters() if self._group else ():
            dist.broadcast(parameter.detach(), group=self._group, group_src=0)

    def _train_and_save(self, work: NetworkWork, name: str) -> None:
        stage = work.stage(self._tables)
        if isinstance(work, Finetuning):
            fitted = self.fit(work, name)
            if self._rank == 0:
                work.save(self._tables, fitted, workers=self._n_workers)
        else:
            assert isinstance(work, Pretraining)
            objective = self.build(work)
            if start := work.start:
                shared = start.shared_rows(self._tables.transform)
                load_weights(
                    objective.encoder, start.weights(), {f"tokenizer.{k}": v for k, v in shared.items()}
                )
            history = []
            if work.schedule.epochs:
                history = self._train(work, name, objective, self.training_batches(work), None)
            if self._rank == 0:
                weights = {ENCODER_FILE: dump_weights(objective.encoder)}
                stage.commit(
                    weights, history=history, settings=asdict(work.schedule), workers=self._n_workers
                )
        if self._rank == 0:
            (stage.folder / CHECKPOINT_FILE).delete()

    def _train(
        self,
        work: NetworkWork,
        name: str,
        objective: Objective,
        epochs: _Epochs,
        valid: Callable[[], Iterator[Batch]] | None,
    ) -> list[dict[str, float]]:
        checkpoint = work.stage(self._tables).folder / CHECKPOINT_FILE
        try:
            resume = load_state(checkpoint.read()) if checkpoint.is_file() else None
        except TabfraudError as error:
            raise TabfraudError(f"{checkpoint}: {error}") from None
        n_steps = work.schedule.epochs * work.schedule.steps_per_epoch(work.rows_an_epoch(self._tables))
        task = f"{'Training' if isinstance(work, Finetuning) else 'Pre-training'} {name}"
        meter = Meter(task, n_steps, resume.step if resume else 0) if self._rank == 0 else None

        def end_epoch(state: State) -> None:
            if self._rank == 0:
                checkpoint.write(dump_state(state))
            self._on_epoch(
                {"model": name, "objective": work.objective, "seed": work.seed, **state.history[-1]}
            )

        history = fit(
            objective,
            train=epochs,
            valid=valid,
            schedule=work.schedule,
            seed=work.seed,
            device=self._device,
            group=self._group,
            resume=resume,
            on_step=meter.advance if meter else None,
            on_epoch=end_epoch,
        )
        if meter:
            meter.finish()
        return history

    def _validation_batches(
        self, work: Finetuning, values: ValueTable
    ) -> Callable[[], Iterator[Batch]] | None:
        """Beyond MAX_VALID_ROWS, the same random ones in every epoch, so that its cost stops growing too."""
        if not (valid := work.valid):
            return None
        tables = self._tables
        too_many = count_thinned(tables, valid, work.genuine_share) > MAX_VALID_ROWS
        sample = Shuffled(tables, valid, seed=work.seed) if too_many else None

        def stream() -> Iterator[Batch]:
            rows = sample.epoch(0, _VALID_BATCH_ROWS) if sample else batches(tables, valid)
            kept = rebatch(thinned(rows, work.genuine_share, [work.seed]), _VALID_BATCH_ROWS)
            n_batches = MAX_VALID_ROWS // _VALID_BATCH_ROWS if sample else None
            return self._inputs(work, islice(kept, n_batches), values, own=False)

        return stream

    def _inputs(
        self, work: NetworkWork, stream: Iterable[Batch], values: ValueTable, *, own: bool
    ) -> Iterator[Batch]:
        """The paper fills missing numbers with zero. Our networks are told that they were missing."""
        zeros = self._tables.transform.zero_scores()
        filled = (replace(b, numbers=fill_missing(b.numbers, zeros)) if work.paper else b for b in stream)
        return (values.extended(batch, own=own) for batch in filled)

    def _margins(
        self, work: NetworkWork, classifier: Classifier, batch: Batch, values: ValueTable
    ) -> np.ndarray:
        """Each worker scores its slice of the batch."""
        first, last = (len(batch) * rank // self._n_workers for rank in (self._rank, self._rank + 1))
        (mine,) = self._inputs(work, [batch[first:last]], values, own=False)
        by_worker = [predict(classifier, mine, self._device)] * self._n_workers
        if self._group:
            dist.all_gather_object(by_worker, by_worker[0], self._group)
        return np.concatenate(by_worker)

    def _wait_for_all(self) -> None:
        if self._group:
            dist.barrier(self._group)
