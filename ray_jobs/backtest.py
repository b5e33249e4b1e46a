"""Replays every strategy of a backtest, each as a Ray task on one core."""

from fraud_models.config.schema import Config
from fraud_models.job import job_parser, run_job
from fraud_models.lifecycle.backtest import backtest, pending_strategies, replay, scored_days
from fraud_models.lifecycle.days import Days
from fraud_models.lifecycle.learning_schedule import LearningSchedule
from fraud_models.progress import Meter, say
from fraud_models.storage.layout import BACKTEST
from ray_jobs.cluster import WORKER_ENVIRONMENT, results_of
from ray_jobs.training import Trainer


def replay_strategy(schedule: LearningSchedule) -> None:
    replay(schedule, Meter(f"Replaying {schedule.name}", scored_days(schedule.days)).advance)


def replay_all(schedules: list[LearningSchedule]) -> None:
    import ray

    # A process for each task, so that none holds both torch and LightGBM.
    task = ray.remote(num_cpus=1, max_calls=1, runtime_env={"env_vars": WORKER_ENVIRONMENT})(replay_strategy)
    slowest_first = sorted(schedules, key=lambda schedule: schedule.strategy.learning != "window")
    results_of([task.options(name=schedule.name).remote(schedule) for schedule in slowest_first])


def main(config: Config) -> None:
    days = Days.open(config, BACKTEST)
    scored_days(days)  # refuses before Ray starts
    if not pending_strategies(days):
        say("note", "Every strategy is replayed already.")
        return
    with Trainer(config) as train:
        train.start_ray()
        backtest(days, train, replay_all)


if __name__ == "__main__":
    run_job(job_parser(__doc__), lambda config, _: main(config))
