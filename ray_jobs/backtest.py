"""Replays every strategy of a backtest, each as a Ray task on one core."""

from fraud_models.config.schema import Config
from fraud_models.config.strategies import STRATEGIES
from fraud_models.job import job_parser, run_job
from fraud_models.lifecycle.backtest import backtest, pending_strategies, scored_days
from fraud_models.lifecycle.days import Days
from fraud_models.progress import Meter, say
from fraud_models.storage.layout import BACKTEST
from ray_jobs.cluster import WORKER_ENVIRONMENT, ray_cluster, results_of
from ray_jobs.resources import nodes


def replay_strategy(days: Days, name: str) -> None:
    backtest(days, name, Meter(f"Replaying {name}", scored_days(days)).advance)


def pretrain(days: Days) -> None:
    from fraud_models.lifecycle.encoder import pretrained_encoder

    pretrained_encoder(days)


def main(config: Config) -> None:
    days = Days.open(config, BACKTEST)
    scored_days(days)  # refuses before Ray starts
    # Retraining takes longest, so it goes first.
    names = sorted(pending_strategies(days), key=lambda name: STRATEGIES[name].learning != "window")
    if not names:
        say("note", "Every strategy is replayed already.")
        return
    with ray_cluster(config):
        import ray

        nodes()
        # A process for each task, so that none holds both torch and LightGBM.
        task = ray.remote(num_cpus=1, max_calls=1, runtime_env={"env_vars": WORKER_ENVIRONMENT})
        if config.daily.network.endswith("-ssl"):
            results_of([task(pretrain).remote(days)])
        results_of([task(replay_strategy).options(name=name).remote(days, name) for name in names])


if __name__ == "__main__":
    run_job(job_parser(__doc__), lambda config, _: main(config))
