"""Refuses more workers or GPUs than exist, before any other work starts."""

from fraud_models.config.schema import Config
from fraud_models.job import job_parser, run_job
from ray_jobs.cluster import ray_cluster
from ray_jobs.resources import cuda_fault, nodes, worker_layout


def main(config: Config) -> None:
    resources = config.resources
    if resources.ray_address:
        with ray_cluster(config):
            worker_layout(resources, nodes())
        return
    n_gpus = 0
    if resources.gpu is not False:
        import torch

        n_gpus = torch.cuda.device_count()
    # Starting Ray would take longer. It may find fewer cores, as in a container, and then refuses for itself.
    worker_layout(resources, [(resources.n_cores, n_gpus)], cuda_fault)


if __name__ == "__main__":
    run_job(job_parser(__doc__), lambda config, _: main(config))
