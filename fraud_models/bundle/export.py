"""Writes the bundle of a trained model."""

from fraud_models.bundle.bundle import FORMAT, TRANSFORM_FILE
from fraud_models.models.plan import Fit, Plan
from fraud_models.workdir.location import Location, to_json
from fraud_models.workdir.stage import Stage, code_version


def export_bundle(plan: Plan, fit: Fit, folder: Location) -> None:
    trained = fit.work.stage(plan.tables)
    model = trained.manifest["model"]
    Stage(folder).commit(
        {
            TRANSFORM_FILE: to_json(plan.tables.transform.to_json()),
            model["file"]: trained.read(model["file"]),
        },
        bundle_format=FORMAT,
        name=fit.model,
        id_column=plan.config.data.id,
        model=model,
        lineage={"code": code_version(), "stage": trained.name, "seed": fit.work.seed},
    )
