"""Does the network work of a plan, alone or as one of a group of workers."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, replace
from itertools import islice
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from fraud_models.data.batch import Batch, fill_missing
from fraud_models.data.features.transform import FeatureTransform
from fraud_models.data.tables.rows import batches
from fraud_models.data.tables.shuffle import Shuffled, WithFrauds, rebatch, short_epochs, thinned
from fraud_models.data.tables.tables import Tables
from fraud_models.errors import TabfraudError
from fraud_models.learners.networks.architecture import Architecture
from fraud_models.learners.networks.encoder import Encoder
from fraud_models.learners.networks.ft_transformer import FTTransformer
from fraud_models.learners.networks.objectives.objective import Objective
from fraud_models.learners.networks.objectives.registry import build_objective
from fraud_models.learners.networks.objectives.supervised import Classifier
from fraud_models.learners.networks.tabm import TabM
from fraud_models.learners.networks.training.checkpoint import (
    dump_state,
    dump_weights,
    load_state,
    load_weights,
)
from fraud_models.learners.networks.training.export import to_onnx
from fraud_models.learners.networks.training.loop import fit, predict
from fraud_models.learners.networks.training.state import State
from fraud_models.learners.scores import batches_to_score, score_files
from fraud_models.learners.work import Finetuning, NetworkWork, rows_an_epoch
from fraud_models.progress import Meter

CHECKPOINT_FILE = "checkpoint.safetensors"
ENCODER_FILE = "encoder.safetensors"
MODEL_FILE = "model.onnx"
MAX_VALID_ROWS = 500_000
_VALID_BATCH_ROWS = 8192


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

    def train_all(self, works: dict[NetworkWork, str]) -> None:
        """Skips finished work, and resumes the rest from its last finished epoch."""
        pending = {work: name for work, name in works.items() if not work.stage(self._tables).done}
        self._wait_for_all()  # so that every worker has seen the same stages as finished
        for work, name in pending.items():
            self._train(work, name)
            self._wait_for_all()

    def build(self, work: NetworkWork) -> Objective:
        """With freshly drawn weights."""
        torch.manual_seed(work.seed)
        encoder = build_encoder(self._tables.transform, work.architecture)
        return build_objective(work.objective, encoder, paper=work.paper)

    def training_batches(self, work: NetworkWork) -> Callable[[int], Iterator[Batch]]:
        rows = (WithFrauds if work.objective == "dml" else Shuffled)(self._tables, work.train, seed=work.seed)
        plan = work.schedule

        def whole_epoch(number: int) -> Iterator[Batch]:
            if work.genuine_share == 1:
                return self._filled(work, rows.epoch(number, plan.batch_size))
            stream = thinned(rows.epoch(number, _VALID_BATCH_ROWS), work.genuine_share, [work.seed, number])
            return self._filled(work, rebatch(stream, plan.batch_size))

        n_steps = plan.steps_per_epoch(work.rows_an_epoch(self._tables))
        return short_epochs(whole_epoch, n_steps) if n_steps == plan.max_steps_per_epoch else whole_epoch

    def _train(self, work: NetworkWork, name: str) -> None:
        stage, objective = work.stage(self._tables), self.build(work)
        valid = None
        if isinstance(work, Finetuning):
            valid = self._validation_batches(work)
            if work.start:
                load_weights(objective.encoder, work.start.stage(self._tables).read(ENCODER_FILE))

        checkpoint = stage.folder / CHECKPOINT_FILE
        try:
            resume = load_state(checkpoint.read()) if checkpoint.is_file() else None
        except TabfraudError as error:
            raise TabfraudError(f"{checkpoint}: {error}") from None
        n_steps = work.schedule.epochs * work.schedule.steps_per_epoch(work.rows_an_epoch(self._tables))
        task = f"{'Training' if valid else 'Pre-training'} {name}"
        meter = Meter(task, n_steps, resume.step if resume else 0) if self._rank == 0 else None

        def end_epoch(state: State) -> None:
            if self._rank == 0:
                checkpoint.write(dump_state(state))
            self._on_epoch(
                {"model": name, "objective": work.objective, "seed": work.seed, **state.history[-1]}
            )

        history = fit(
            objective,
            train=self.training_batches(work),
            valid=valid,
            schedule=work.schedule,
            seed=work.seed,
            device=self._device,
            group=self._group,
            resume=resume,
            on_step=meter.advance if meter else None,
            on_epoch=end_epoch,
        )
        margins = self._score(work, objective) if isinstance(objective, Classifier) else {}
        if meter:
            facts: dict[str, Any] = {
                "history": history,
                "settings": asdict(work.schedule),
                "workers": self._n_workers,
            }
            if isinstance(objective, Classifier):
                model = {"file": MODEL_FILE, "missing_as_zero": work.paper}
                stage.commit(
                    {MODEL_FILE: to_onnx(objective), **score_files(margins)}, members=[model], **facts
                )
            else:
                stage.commit({ENCODER_FILE: dump_weights(objective.encoder)}, **facts)
            checkpoint.delete()
            meter.finish()

    def _validation_batches(self, work: Finetuning) -> Callable[[], Iterator[Batch]]:
        """Beyond MAX_VALID_ROWS, the same random ones in every epoch, so that its cost stops growing too."""
        tables = self._tables
        too_many = rows_an_epoch(tables, work.valid, work.genuine_share) > MAX_VALID_ROWS
        sample = Shuffled(tables, work.valid, seed=work.seed) if too_many else None

        def stream() -> Iterator[Batch]:
            rows = sample.epoch(0, _VALID_BATCH_ROWS) if sample else batches(tables, work.valid)
            kept = rebatch(thinned(rows, work.genuine_share, [work.seed]), _VALID_BATCH_ROWS)
            return self._filled(work, islice(kept, MAX_VALID_ROWS // _VALID_BATCH_ROWS if sample else None))

        return stream

    def _filled(self, work: NetworkWork, stream: Iterable[Batch]) -> Iterator[Batch]:
        """The paper fills missing numbers with zero. Our networks are told that they were missing."""
        zeros = self._tables.transform.zero_scores()
        return (replace(b, numbers=fill_missing(b.numbers, zeros)) if work.paper else b for b in stream)

    def _score(self, work: NetworkWork, classifier: Classifier) -> dict[str, list[np.ndarray]]:
        """Workers take the batches in turn."""
        margins = {}
        for split, stream in batches_to_score(self._tables).items():
            mine = self._filled(work, islice(stream, self._rank, None, self._n_workers))
            by_worker: list[Any] = [
                [predict(classifier, batch, self._device) for batch in mine]
            ] * self._n_workers
            if self._group:
                dist.all_gather_object(by_worker, by_worker[0], self._group)
            n_batches = sum(map(len, by_worker))
            margins[split] = [by_worker[i % self._n_workers][i // self._n_workers] for i in range(n_batches)]
        return margins

    def _wait_for_all(self) -> None:
        if self._group:
            dist.barrier(self._group)
