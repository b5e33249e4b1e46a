"""AutoGluon's side of `benchmarks.against_autogluon`. It runs in AutoGluon's environment, without tabfraud.

python autogluon_fit.py FOLDER LABEL SECONDS
"""

import json
import sys
import time
from pathlib import Path

started = time.perf_counter()

import numpy as np  # noqa: E402
import pandas as pd  # noqa: E402
from autogluon.tabular import TabularPredictor  # noqa: E402
from autogluon.tabular.configs.hyperparameter_configs import get_hyperparameter_config  # noqa: E402

folder, label, limit = Path(sys.argv[1]), sys.argv[2], float(sys.argv[3])
usual = get_hyperparameter_config("default")
predictor = TabularPredictor(
    label, eval_metric="average_precision", path=str(folder / "autogluon"), verbosity=2
)
predictor.fit(
    pd.read_parquet(folder / "labelled.parquet"),
    hyperparameters={family: usual[family] for family in ("GBM", "CAT", "NN_TORCH", "FASTAI")},
    time_limit=limit or None,
    refit_full="best",
    set_best_to_refit_full=True,
)
seconds = time.perf_counter() - started
np.save(
    folder / "scores.npy", predictor.predict_proba(pd.read_parquet(folder / "later.parquet"))[1].to_numpy()
)
(folder / "fit.json").write_text(json.dumps({"seconds": seconds, "models": predictor.model_names()}))
