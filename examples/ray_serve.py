"""The application of `tabfraud serve` on Ray Serve, with replicas on any nodes of a cluster.

TABFRAUD_TOKEN=... serve run examples.ray_serve:build bundle=s3://bucket/run/model replicas=4
"""

import os

from ray import serve

from fraud_models.serving.app import TOKEN, create_app


def build(arguments):
    """Every node must be able to read the bundle. With history, the replicas need one Redis or Valkey store."""

    @serve.deployment(
        num_replicas=int(arguments.get("replicas", 2)),
        ray_actor_options={"runtime_env": {"env_vars": {TOKEN: os.environ[TOKEN]}}},
        logging_config={"enable_access_log": False},
    )
    @serve.ingress(lambda: create_app(arguments["bundle"], store=arguments.get("store")))
    class Scoring:
        pass

    return Scoring.bind()
