"""What a run has given up to keep to `time_budget`. It is a few ordinary settings, so the run can be repeated."""

import json
import shlex
from dataclasses import asdict, dataclass
from typing import Any

from fraud_models.config.keys import with_settings
from fraud_models.config.models import BLEND, MODELS
from fraud_models.config.schema import Config
from fraud_models.data.tables.tables import Tables
from fraud_models.storage.layout import CUTS
from fraud_models.storage.location import Location
from fraud_models.storage.stage import fingerprint

_OF_TRAINING = {
    *("time_budget", "models", "blend", "monotone", "refit", "seeds"),
    *("search", "pretrain", "finetune", "networks"),
}
_SAID = {  # of one, and of several
    "search.trials": ("did not tune LightGBM", "tuned LightGBM in {:,} trials"),
    "search.max_trees": ("grew one tree", "grew at most {:,} trees"),
    "pretrain.max_epochs": ("pre-trained for one epoch", "pre-trained for at most {} epochs"),
    "finetune.max_epochs": ("trained networks for one epoch", "trained networks for at most {} epochs"),
    "seeds": ("trained each model with one seed", "trained each model with {} seeds"),
}


@dataclass(frozen=True)
class Cuts:
    settings: dict[str, Any]  # by their keys in `--set`
    report_seconds: float = 0  # that the budget keeps for the report
    final: bool = False  # or else the run was still adding to it

    @staticmethod
    def read(config: Config, tables: Tables) -> "Cuts | None":
        """Those of this configuration's last run on these tables."""
        saved = _saved(config).get(_key(config, tables)) if config.time_budget else None
        return Cuts(**saved) if saved else None

    def write(self, config: Config, tables: Tables) -> None:
        (Location(config.workdir) / CUTS).write_json(_saved(config) | {_key(config, tables): asdict(self)})

    def applied_to(self, config: Config) -> Config:
        return with_settings(config, self.settings)

    def described(self, whole: Config, *, has_cg: bool) -> dict[str, Any]:
        """For the report."""
        kept = with_members(self.applied_to(whole), has_cg=has_cg)
        left_out = [name for name in with_members(whole, has_cg=has_cg) if name not in kept]
        said = [f"left out {_listed(left_out)}"] if left_out else []
        said += [words[n > 1].format(n) for key, words in _SAID.items() if (n := self.settings.get(key))]
        said += ["did not train the winner again on all rows"] * ("refit" in self.settings)
        options = {"time_budget": None} | self.settings
        return {
            "cut": f"To keep to time_budget, this run {_listed(said, '; ')}."
            if said
            else "time_budget cut nothing.",
            "settings": self.settings,
            "repeat_with": shlex.join(f"--set={key}={json.dumps(value)}" for key, value in options.items()),
        }


def with_members(config: Config, *, has_cg: bool) -> list[str]:
    """The models and the members of their blend, in the registry's order."""
    names = config.model_names(has_cg=has_cg)
    members = config.blended(has_cg=has_cg) if BLEND in names else []
    return [name for name in MODELS if name in names or name in members]


def _saved(config: Config) -> dict[str, Any]:
    file = Location(config.workdir) / CUTS
    return file.read_json() if file.is_file() else {}


def _key(config: Config, tables: Tables) -> str:
    return fingerprint(tables.fingerprint, config.model_dump(mode="json", include=_OF_TRAINING))


def _listed(words: list[str], between: str = ", ") -> str:
    *others, last = words
    return between.join([*others, f"and {last}"]) if others[1:] else " and ".join(words)
