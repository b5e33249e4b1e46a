"""LightGBM's own margins for many rows, several times as fast.

LightGBM takes one row down a tree, and mispredicts a branch at most nodes. Here a block of rows goes down one level
at a time, with no branch. For that, every value becomes an integer, and every node asks the same two questions.
"""

from typing import Any

import numpy as np

from fraud_models.compiling import compiled
from fraud_models.data.features.curves import float_ordinals

_BLOCK = 128  # rows
_ZERO = np.float32(1e-35)  # LightGBM takes any value up to this size for zero
_LOWEST, _HIGHEST = np.iinfo(np.int32).min, np.iinfo(np.int32).max
# A row goes to the node after `left` if its cell is above the threshold, or its category's flag is set.
_NODE = np.dtype([("cell", "u4"), ("threshold", "i4"), ("left", "u4"), ("flags", "u4"), ("last_flag", "u4")])


class Forest:
    def __init__(self, dumped: dict[str, Any], n_numbers: int) -> None:
        """From `Booster.dump_model`. A row's cells are its numbers twice, missing low and high, and its categories."""
        nodes: list[tuple[int, ...]] = []
        values, roots, depths, flags = [], [], [], bytearray(1)
        for tree in dumped["tree_info"]:
            roots.append(len(nodes))
            level, depth = [tree["tree_structure"]], -1
            while level:
                below: list[dict[str, Any]] = []
                first_below, depth = len(nodes) + len(level), depth + 1
                for node in level:
                    values.append(node.get("leaf_value", 0.0))
                    if "leaf_value" in node:  # a row that has arrived stays
                        nodes.append((0, _HIGHEST, len(nodes), 0, 0))
                        continue
                    feature, threshold, left = (
                        node["split_feature"],
                        node["threshold"],
                        first_below + len(below),
                    )
                    below += [node["left_child"], node["right_child"]]
                    if node["decision_type"] == "==":
                        going_left = list(map(int, str(threshold).split("||")))
                        right = np.ones(max(going_left) + 2, np.uint8)
                        right[going_left] = 0
                        nodes.append((n_numbers + feature, _HIGHEST, left, len(flags), len(right) - 1))
                        flags += right.tobytes()
                    else:
                        # With no missing value in training, LightGBM takes one for zero.
                        missing_left = (
                            node["default_left"] if node["missing_type"] == "NaN" else threshold >= 0
                        )
                        nodes.append(
                            (feature + n_numbers * (not missing_left), _at_most(threshold), left, 0, 0)
                        )
                level = below
            depths.append(depth)
        self._arrays = (
            np.array(nodes, _NODE),
            np.array(values),
            np.array(roots, np.uint32),
            np.array(depths),
            np.frombuffer(flags, np.uint8),
        )

    def margins(self, numbers: np.ndarray, categories: np.ndarray) -> np.ndarray:
        missing, ordinals = np.isnan(numbers), float_ordinals(numbers)
        sides = [np.where(missing, np.int32(end), ordinals) for end in (_LOWEST, _HIGHEST)]
        return _margins(np.ascontiguousarray(np.hstack([*sides, categories], dtype=np.int32)), *self._arrays)


def _at_most(threshold: float) -> int:
    """The ordinal of the largest float32 that is not above it."""
    nearest = np.array([min(max(threshold, -3e38), 3e38)], np.float32)
    return int(float_ordinals(nearest)[0]) - int(float(nearest[0]) > threshold or nearest[0] == -_ZERO)


@compiled
def _margins(
    cells: np.ndarray,
    nodes: np.ndarray,
    values: np.ndarray,
    roots: np.ndarray,
    depths: np.ndarray,
    flags: np.ndarray,
) -> np.ndarray:
    margins, at = np.zeros(len(cells)), np.empty(_BLOCK, np.uint32)
    for start in range(0, len(cells), _BLOCK):
        block, sums = cells[start : start + _BLOCK], margins[start : start + _BLOCK]
        for tree in range(len(roots)):
            at[:] = roots[tree]
            for _ in range(depths[tree]):
                for row in range(len(block)):
                    node = nodes[at[row]]
                    cell = block[row, node.cell]
                    flag = flags[node.flags + min(np.uint32(cell), node.last_flag)]
                    at[row] = node.left + np.uint32(cell > node.threshold) + flag
            for row in range(len(block)):
                sums[row] += values[at[row]]
    return margins
