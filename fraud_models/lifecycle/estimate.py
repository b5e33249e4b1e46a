"""How long the parts of a run take: from measured speeds where there are any, and otherwise from a usual core's."""

from dataclasses import dataclass, field

from fraud_models.config.schema import Config
from fraud_models.data.sources.inputs import Inputs
from fraud_models.data.tables.rows import Rows, count
from fraud_models.data.tables.shuffle import count_thinned, genuine_share
from fraud_models.data.tables.tables import SPLITS, Tables
from fraud_models.learners.networks.learners import MAX_VALID_ROWS, Finetuning, NetworkWork
from fraud_models.learners.soft_labels.rows import MAX_CELLS, Imputing
from fraud_models.learners.trees.learner import Boosting, Search
from fraud_models.learners.trees.search import SearchRun
from fraud_models.learners.trees.space import WHOLE_ROWS
from fraud_models.learners.work import Learner, Work
from fraud_models.lifecycle.plan import Kind, Plan
from fraud_models.lifecycle.speeds import Pace, Speeds, network_kind

USUAL_TREES = 300
# Seconds on the usual core.
_STARTS = {
    "spark": 25.0,
    "report": 2.5,
    "tune": 12.0,
    "train": 20.0,
    "torch": 4.0,
    "lightgbm": 1.5,
    "mlflow": 10.0,
}
_TABLES_A_CELL, _HISTORY_A_KEY, _STORE_A_KEY = 5e-7, 2e-5, 2.5e-6  # the last two for each row
_TREE_A_CELL, _TRIAL = 5e-9, 0.1
_STEP_A_PRODUCT, _EXPORT = 2e-10, 1.5
_SCORING_A_TREE, _INTERVALS_A_ROW = 1.5e-8, 3e-6
_TEACHERS = 6  # soft labels cost about as much as so many fits
_FORWARD, _EXPORTED = 1 / 3, 1 / 5  # of a training step: scoring in torch, and with the exported model


def _speed_up(n_cores: int) -> float:
    """How many times as fast one piece of work runs on several cores."""
    return min(n_cores, 16) ** 0.8


def _binned_rows(tables: Tables, rows: Rows) -> int:
    return count_thinned(tables, rows, genuine_share(tables, rows, WHOLE_ROWS["ours"]))


def least_seconds(config: Config, inputs: Inputs | None, pace: Pace) -> float:
    """Of a run with one small model. With `inputs`, the tables have yet to be built from them."""
    seconds = 2 * _STARTS["lightgbm"] + _STARTS["report"] + 3
    if inputs:
        n_rows, n_keys = inputs.traffic.approximate_rows(), len(config.data.history)
        a_row = len(inputs.traffic.names) * (_TABLES_A_CELL + 50 * _TREE_A_CELL) + n_keys * _HISTORY_A_KEY
        n_cores = 16 if config.resources.spark_master else config.resources.n_cores
        seconds += _STARTS["spark"] + (1 + config.keeps_all_rows) * n_rows * a_row / _speed_up(n_cores)
        if config.data.control_group or config.data.label_probability:
            n_cells = min(n_rows * len(inputs.traffic.names), MAX_CELLS) / 2
            seconds += _TEACHERS * USUAL_TREES * _TREE_A_CELL * n_cells / _speed_up(n_cores)
    return pace.slowness / pace.crowding * seconds


@dataclass
class Estimator:
    n_cores: int
    pace: Pace
    speeds: Speeds = field(default_factory=dict)

    @property
    def speed_up(self) -> float:
        return _speed_up(self.n_cores)

    def tree_seconds(self, tables: Tables, rows: Rows) -> float:
        """One core's, for one tree, before any has been timed."""
        return self.pace.slowness * _TREE_A_CELL * _binned_rows(tables, rows) * len(tables.columns)

    def core_seconds(self, work: Work, tables: Tables) -> float:
        """A network is taken to run all its epochs. Work of an unknown kind counts as a LightGBM fit."""
        if isinstance(work, NetworkWork):
            return self._network_seconds(work, tables)
        if work.engine == "driver":
            return 0
        n_rows, measured = count(tables, work.train), self.speeds.get(work.train.name)
        a_fit = measured * n_rows if measured else USUAL_TREES * self.tree_seconds(tables, work.train)
        if isinstance(work, Imputing):
            return (
                _TEACHERS
                * a_fit
                * min(MAX_CELLS / 2 / len(tables.columns) / _binned_rows(tables, work.train), 1)
            )
        if isinstance(work, Search | Boosting) and not measured:
            a_fit *= min((getattr(work, "search", None) or work).max_trees / USUAL_TREES, 1)
        if isinstance(work, Search):
            run = SearchRun(work, tables)
            return run.cost_in_whole_trials * a_fit + self.pace.slowness * _TRIAL * run.n_fits_left
        return a_fit

    def _network_seconds(self, work: NetworkWork, tables: Tables) -> float:
        plan, n_rows = work.schedule, work.rows_an_epoch(tables)
        an_epoch, once = min(n_rows, plan.steps_per_epoch(n_rows) * plan.batch_size), 0.0
        if isinstance(work, Finetuning):
            n_valid = min(work.genuine_share * count(tables, work.valid), MAX_VALID_ROWS) if work.valid else 0
            an_epoch += round(_FORWARD * n_valid)
            once = _FORWARD * sum(count(tables, rows) for _, rows in work.scored)
        return (plan.epochs * an_epoch + once) * self._step_a_row(work, tables) + self.pace.slowness * _EXPORT

    def _step_a_row(self, work: NetworkWork, tables: Tables) -> float:
        usual = self.pace.slowness * _STEP_A_PRODUCT * work.architecture.products(len(tables.columns))
        return self.speeds.get(network_kind(work), usual)

    def training_seconds(self, plan: Plan) -> float:
        """On the clock, for the pending work and the start of its engines."""
        starts = {each for work in plan.pending(Work) for each in (plan.engine_of(work), work.library)}
        return self.pace.slowness * sum(_STARTS.get(each, 0) for each in starts) + self.working_seconds(
            plan, Work
        )

    def working_seconds(self, plan: Plan, kind: Kind[Work]) -> float:
        """For the pending work of a kind. A further seed takes about as long as a finished one did."""
        tables, pending, seconds = plan.tables, plan.pending(kind), 0.0
        finished = {
            (w.kind, model): w.seconds(tables) for w, model in plan.work(Learner).items() if w not in pending
        }
        ends, cores = dict[Work, float](), [0.0] * self.n_cores  # of the work that keeps to one core
        for work in sorted(pending, key=lambda work: -work.urgency):
            like = finished.get((work.kind, pending[work]))
            own = self.pace.crowding * like if like else self.core_seconds(work, tables)
            if work.max_threads == 1 and plan.engine_of(work) == "task":
                ends[work] = own + max(min(cores), *(ends.get(need, 0) for need in work.with_needs()))
                cores[cores.index(min(cores))] = ends[work]
            else:
                seconds += own / self.speed_up
        return seconds + max(cores)

    def report_seconds(self, plan: Plan) -> float:
        """It scores samples of each period with every member, and resamples the test rows for every fit."""
        tables, config = plan.tables, plan.config
        n_train, n_valid, n_test = (count(tables, Rows("all", split)) for split in SPLITS)
        n_scored = 200_000 + sum(min(n, 100_000) for n in (n_train, *[n_valid] * 2, *[n_test] * 4))
        a_row = sum(
            _EXPORTED * self._step_a_row(work, tables)
            if isinstance(work, NetworkWork)
            else self.pace.slowness * USUAL_TREES * _SCORING_A_TREE * (work.engine != "driver")
            for work in plan.work(Learner)
        )
        seconds = _STARTS["report"] + _STARTS["mlflow"] * bool(config.mlflow)
        seconds += _INTERVALS_A_ROW * n_test * (len(plan.fits) + 4)
        seconds += _STORE_A_KEY * (n_train + n_valid + n_test) * len(config.data.history)
        return self.pace.slowness * seconds + n_scored * a_row / self.speed_up
