"""What `mlflow.pyfunc.load_model` calls. The model is a bundle's own files, so nothing is unpickled."""

from typing import Any

from fraud_models.bundle.bundle import Bundle, load_bundle


class Predictor:
    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle

    def predict(self, rows: Any, params: dict[str, Any] | None = None) -> Any:
        """`score` and `decision`, as `Bundle.decide` gives them."""
        return self.bundle.decide(rows)

    def get_raw_model(self) -> Bundle:
        return self.bundle


def _load_pyfunc(folder: str) -> Predictor:
    return Predictor(load_bundle(folder))
