"""The encoder that a daily network starts from: freshly drawn, or pre-trained."""

from collections.abc import Iterator
from datetime import date

import numpy as np
import torch

from fraud_models.config.models import MODELS, Network
from fraud_models.data.batch import Batch
from fraud_models.learners.networks.architecture import architecture
from fraud_models.learners.networks.encoder import Encoder
from fraud_models.learners.networks.objectives.self_supervised import SelfSupervised
from fraud_models.learners.networks.trainer import ENCODER_FILE, build_encoder
from fraud_models.learners.networks.training.checkpoint import dump_weights
from fraud_models.learners.networks.training.loop import fit
from fraud_models.learners.networks.training.schedule import schedule
from fraud_models.lifecycle.days import DAY, MAX_CELLS, Days
from fraud_models.storage.layout import BACKTEST
from fraud_models.storage.stage import Stage, fingerprint


def pretrained_encoder(days: Days) -> bytes | None:
    """SSL on the traffic before the first scored day, if `daily.network` asks for it. It is done once."""
    network, config, tables = daily_network(days), days.config, days.tables
    if not network.pretraining:
        return None
    name = fingerprint(tables.manifest["files"], tables.manifest["start"], config.daily.network, config.seed)
    stage = Stage(tables.stage.folder / f"encoder-{name}")  # updates keep theirs when its rows have expired
    if days.folder == BACKTEST:
        stage = tables.work_stage(f"encoder-{fingerprint(name, tables.fingerprint, str(config.daily.skip))}")
    if not stage.done:
        rows = days.traffic(date.min, days.start - DAY, MAX_CELLS // len(tables.transform.columns))
        assert rows
        plan = schedule("ssl", network.size, paper=False, n_rows=len(rows))

        def epoch(number: int) -> Iterator[Batch]:
            order = np.random.default_rng([config.seed, number]).permutation(len(rows))
            return (rows[order[i : i + plan.batch_size]] for i in range(0, len(rows), plan.batch_size))

        torch.set_num_threads(1)
        torch.manual_seed(config.seed)
        objective = SelfSupervised(new_encoder(days), paper=False)
        fit(objective, train=epoch, valid=None, schedule=plan, seed=config.seed, device=torch.device("cpu"))
        stage.commit({ENCODER_FILE: dump_weights(objective.encoder)})
    return stage.read(ENCODER_FILE)


def daily_network(days: Days) -> Network:
    name = days.config.daily.network
    network = Network("tabm-small") if name == "tabm" else MODELS[name]
    assert isinstance(network, Network)
    return network


def new_encoder(days: Days) -> Encoder:
    return build_encoder(days.tables.transform, architecture(daily_network(days).size, paper=False))
