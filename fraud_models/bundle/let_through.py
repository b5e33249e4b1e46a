"""Draws which blocked payments are let through, by a keyed hash of their ids."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from fraud_models.data.features.hashing import NO_HASH, Hasher
from fraud_models.data.features.parsing import Notation
from fraud_models.data.features.transform import require_columns
from fraud_models.data.history.settings import meaning_of
from fraud_models.evaluation.decisions.exploration import chances, expected_losses
from fraud_models.evaluation.decisions.policy import BLOCK

LET_THROUGH_FILE = "let_through.json"
FIELDS = {"let_through": pa.bool_(), "label_probability": pa.float64()}

type Rows = pa.RecordBatch | Mapping[str, Any]


@dataclass(frozen=True)
class LetThrough:
    scale: float
    floor: float
    salt: str
    id_column: str
    amount_column: str | None
    usual_amount: float
    blocked_column: str | None  # another system's decision, if the bundle blocks nothing itself
    blocked_values: dict[str, int | None]

    @property
    def columns(self) -> dict[str, str]:
        """With their kinds, as among a manifest's inputs."""
        named = {self.id_column: "key", self.amount_column: "number", self.blocked_column: "category"}
        return {name: kind for name, kind in named.items() if name}

    def draw(
        self,
        rows: Rows,
        probability: np.ndarray,
        decision: np.ndarray,
        amount: np.ndarray | None,
        notation: Notation,
    ) -> tuple[np.ndarray, np.ndarray]:
        """FIELDS. A payment that is not blocked is sure of a label."""

        def values(name: str) -> list[Any]:
            return [rows[name]] if isinstance(rows, Mapping) else rows[name].to_pylist()

        if isinstance(rows, Mapping):
            require_columns(self.columns, rows)
        blocked = decision == BLOCK
        if name := self.blocked_column:
            blocked = np.array(
                [meaning_of(each, self.blocked_values, name) == 1 for each in values(name)], bool
            )
        loss = expected_losses(probability, amount, self.usual_amount)
        chance, through = (
            np.where(blocked, chances(loss, self.scale, self.floor), 1),
            np.zeros(len(loss), bool),
        )
        ids, hasher = values(self.id_column) if blocked.any() else [], Hasher(notation)
        for row in np.flatnonzero(blocked):
            hashed_id = hasher.value(ids[row], self.id_column)
            chance[row] *= hashed_id != NO_HASH  # with no id there is no lot to draw
            through[row] = self._lot(hashed_id) < chance[row]
        return through, chance

    def _lot(self, hashed_id: int) -> float:
        digest = hashlib.blake2b(b"%d" % hashed_id, key=bytes.fromhex(self.salt), digest_size=8).digest()
        return int.from_bytes(digest) / 2**64
