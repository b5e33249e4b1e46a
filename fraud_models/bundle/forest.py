"""LightGBM's own margins, several times as fast.

LightGBM takes one row down one tree, and mispredicts a branch at most nodes. Here many walks go down one level at a
time, with no branch: a block of rows through one tree, or a lone row through all trees. For that, every value becomes
an integer, and every node asks the same two questions.
"""

import copy
from collections import defaultdict
from typing import Any

import numpy as np

from fraud_models.compiling import compiled
from fraud_models.data.batch import feature_matrix
from fraud_models.data.features.curves import Curves, float_ordinals
from fraud_models.errors import InputError

_BLOCK = 128  # rows
_ZERO = np.float32(1e-35)  # LightGBM takes any value up to this size for zero
_LOWEST, _HIGHEST = np.iinfo(np.int32).min, np.iinfo(np.int32).max
_INFINITY = 0x7F800000  # a float32's bits; those of NaN are above it
# In LightGBM's `decision_type`. Its third kind of missing value, zero, is one that no setting of ours asks for.
_CATEGORICAL, _MISSING_LEFT, _SAW_MISSING = 1, 2, 8
# A row goes to the node after `left` if its cell is above the threshold, or its category's flag is set.
_NODE = np.dtype([("cell", "u4"), ("threshold", "i4"), ("left", "u4"), ("flags", "u4"), ("last_flag", "u4")])


class Forest:
    def __init__(self, content: bytes, n_numbers: int, n_categories: int) -> None:
        """From LightGBM's text. A row has two cells for each feature: a missing number is low, and then high."""
        text = _Text(content)
        n_splits = text.integers("num_leaves") - 1
        tree = np.repeat(np.arange(len(n_splits)), n_splits)  # of each split
        first_split = np.cumsum(n_splits) - n_splits
        first_leaf = first_split + np.arange(len(n_splits))

        # A tree's nodes are its root, and then the two children of each of its splits.
        roots = first_split + first_leaf
        left = 2 * np.arange(len(tree)) + tree + 1
        children = np.concatenate([text.integers("left_child"), text.integers("right_child")])
        child_tree, child_node, is_leaf = np.tile(tree, 2), np.concatenate([left, left + 1]), children < 0
        splits, leaves = np.repeat(roots, n_splits), np.repeat(roots, n_splits + 1)
        splits[(first_split[child_tree] + children)[~is_leaf]] = child_node[~is_leaf]
        leaves[(first_leaf[child_tree] + ~children)[is_leaf]] = child_node[is_leaf]

        nodes, values = np.zeros(len(splits) + len(leaves), _NODE), np.zeros(len(splits) + len(leaves))
        nodes["threshold"], values[leaves] = _HIGHEST, text.floats("leaf_value")
        nodes["left"][splits], nodes["left"][leaves] = left, leaves  # a row that has arrived stays
        kind, threshold = text.integers("decision_type"), text.floats("threshold")
        # With no missing value in training, LightGBM takes one for zero.
        missing_right = np.where(kind & _SAW_MISSING, kind & _MISSING_LEFT == 0, threshold < 0)
        nodes["cell"][splits] = 2 * text.integers("split_feature") + missing_right
        if nodes["cell"].max(initial=0) >= 2 * (n_numbers + n_categories):  # the loops check no index
            raise InputError("The model's trees use more features than its transform has.")
        by_category = kind & _CATEGORICAL > 0
        nodes["threshold"][splits[~by_category]] = _at_most(threshold[~by_category])
        flags, starts, lengths = _category_flags(text, tree[by_category], threshold[by_category].astype(int))
        nodes["flags"][splits[by_category]], nodes["last_flag"][splits[by_category]] = starts, lengths

        depths, level = np.zeros(len(roots), np.int64), roots
        while len(level := level[nodes["left"][level] != level]):
            depths[np.unique(roots.searchsorted(level, "right") - 1)] += 1
            level = np.concatenate([nodes["left"][level], nodes["left"][level] + 1])
        self._n_numbers, self._by_number = n_numbers, splits[~by_category]
        self._arrays = (nodes, values, roots.astype(np.uint32), depths, flags)
        # Loads the loops now, or else a service's first request would wait for them.
        self.margins(np.zeros((0, n_numbers), np.float32), np.zeros((0, n_categories), np.int32))
        self.margin(np.zeros(n_numbers + n_categories, np.float32))

    def before(self, curves: Curves) -> "Forest":
        """The same trees for numbers that have not been through the curves, which keep their order."""
        nodes, forest = self._arrays[0].copy(), copy.copy(self)
        splits = nodes[self._by_number]
        nodes["threshold"][self._by_number] = curves.last_at_most(splits["cell"] // 2, splits["threshold"])
        forest._arrays = (nodes, *self._arrays[1:])
        return forest

    def margin(self, row: np.ndarray) -> float:
        """Of one float32 row, its numbers first."""
        return _margin(row, self._n_numbers, *self._arrays)

    def margins(self, numbers: np.ndarray, categories: np.ndarray) -> np.ndarray:
        rows = feature_matrix(numbers, categories)
        if len(rows) == 1:
            return np.array([self.margin(rows[0])])
        margins = np.zeros(len(rows))
        _add_margins(margins, np.ascontiguousarray(rows.T), self._n_numbers, *self._arrays)
        return margins

    def swapped_margins(self, numbers: np.ndarray, categories: np.ndarray, typical: np.ndarray) -> np.ndarray:
        """What the function of this name in `reasons` gives, in a time that hardly depends on the count of features."""
        rows = np.ascontiguousarray(feature_matrix(numbers, categories))
        margins, (nodes, values, roots, _, flags) = np.zeros((2, *rows.shape)), self._arrays
        _add_swapped(margins, rows, typical, self._n_numbers, nodes, values, roots, flags)
        return margins


class _Text:
    """A model's lines by their key, with those of all trees joined."""

    def __init__(self, content: bytes) -> None:
        self._lines = defaultdict[bytes, list[bytes]](list)
        for line in content[content.find(b"\nTree=") : content.index(b"\nend of trees")].splitlines():
            key, _, values = line.partition(b"=")
            self._lines[key].append(values)

    def floats(self, key: str) -> np.ndarray:
        return np.array(b" ".join(self._lines[key.encode()]).split(), np.float64)

    def integers(self, key: str) -> np.ndarray:
        return np.array(b" ".join(self._lines[key.encode()]).split(), np.int64)


def _at_most(thresholds: np.ndarray) -> np.ndarray:
    """The ordinal of the largest float32 that is not above each."""
    nearest = thresholds.clip(-3e38, 3e38).astype(np.float32)
    return float_ordinals(nearest) - ((nearest > thresholds) | (nearest == -_ZERO))


def _category_flags(text: _Text, tree: np.ndarray, nth: np.ndarray) -> tuple[np.ndarray, ...]:
    """All flags, and the first and the count of those for each `nth` set of categories of a `tree`.

    One more flag follows each set, for all higher categories. The very first flag is clear, for numbers.
    """
    n_sets = text.integers("num_cat")
    n_words = np.diff(text.integers("cat_boundaries"))
    n_words = n_words[n_words > 0]  # each tree's boundaries start again at zero
    going_left = np.unpackbits(text.integers("cat_threshold").astype("<u4").view(np.uint8), bitorder="little")
    lengths = 32 * n_words
    flags = np.insert(1 - going_left, np.cumsum(lengths), 1)
    chosen = (np.cumsum(n_sets) - n_sets)[tree] + nth
    return np.insert(flags, 0, 0), (np.cumsum(lengths + 1) - lengths)[chosen], lengths[chosen]


@compiled
def _put(cells: np.ndarray, feature: int, value: np.float32, n_numbers: int) -> None:
    bits = np.float32(value + np.float32(0)).view(np.int32)
    cell = bits ^ ((bits >> 31) & _HIGHEST) if feature < n_numbers else np.int32(value)
    missing = bits & _HIGHEST > _INFINITY
    cells[2 * feature], cells[2 * feature + 1] = _LOWEST if missing else cell, _HIGHEST if missing else cell


@compiled
def _child(node: Any, cell: np.int32, flags: np.ndarray) -> np.uint32:
    flag = flags[node.flags + min(np.uint32(cell), node.last_flag)]
    return np.uint32(node.left + np.uint32(cell > node.threshold) + flag)


# Every loop sums the leaves in the order of their trees, as LightGBM does.


@compiled
def _margin(
    row: np.ndarray,
    n_numbers: int,
    nodes: np.ndarray,
    values: np.ndarray,
    roots: np.ndarray,
    depths: np.ndarray,
    flags: np.ndarray,
) -> float:
    cells, at = np.empty(2 * len(row), np.int32), np.empty(len(roots), np.uint32)
    for feature in range(len(row)):
        _put(cells, feature, row[feature], n_numbers)
    deepest, margin = 0, 0.0
    for tree in range(len(roots)):
        at[tree], deepest = roots[tree], max(deepest, depths[tree])
    for _ in range(deepest):
        for tree in range(len(roots)):
            node = nodes[at[tree]]
            at[tree] = _child(node, cells[node.cell], flags)
    for tree in range(len(roots)):
        margin += values[at[tree]]
    return margin


@compiled
def _add_margins(
    margins: np.ndarray,
    columns: np.ndarray,
    n_numbers: int,
    nodes: np.ndarray,
    values: np.ndarray,
    roots: np.ndarray,
    depths: np.ndarray,
    flags: np.ndarray,
) -> None:
    cells, at = np.empty((_BLOCK, 2 * len(columns)), np.int32), np.empty(_BLOCK, np.uint32)
    for start in range(0, len(margins), _BLOCK):
        sums = margins[start : start + _BLOCK]
        for feature in range(len(columns)):
            for row in range(len(sums)):
                _put(cells[row], feature, columns[feature, start + row], n_numbers)
        for tree in range(len(roots)):
            for row in range(len(sums)):
                at[row] = roots[tree]
            for _ in range(depths[tree]):
                for row in range(len(sums)):
                    node = nodes[at[row]]
                    at[row] = _child(node, cells[row, node.cell], flags)
            for row in range(len(sums)):
                sums[row] += values[at[row]]


@compiled
def _add_swapped(
    margins: np.ndarray,
    rows: np.ndarray,
    typical: np.ndarray,
    n_numbers: int,
    nodes: np.ndarray,
    values: np.ndarray,
    roots: np.ndarray,
    flags: np.ndarray,
) -> None:
    """A swap changes a tree's leaf only if it turns the row aside at a node on its own path."""
    n_features = len(typical)
    cells, leaves = np.empty((2, 2 * n_features), np.int32), np.empty(n_features)
    for row in range(len(rows)):
        for feature in range(n_features):
            _put(cells[0], feature, rows[row, feature], n_numbers)
            _put(cells[1], feature, typical[feature], n_numbers)
        for side in range(2):
            own, other, sums = cells[side], cells[1 - side], margins[side, row]
            for feature in range(n_features):
                leaves[feature] = np.nan
            for root in roots:
                at = root
                while nodes[at].left != at:
                    node = nodes[at]
                    swapped, aside = node.cell >> 1, _child(node, other[node.cell], flags)
                    at = _child(node, own[node.cell], flags)
                    if aside != at and np.isnan(leaves[swapped]):
                        while nodes[aside].left != aside:
                            below = nodes[aside]
                            source = side ^ (below.cell >> 1 == swapped)
                            aside = _child(below, cells[source, below.cell], flags)
                        leaves[swapped] = values[aside]
                own_leaf = values[at]
                for feature in range(n_features):
                    sums[feature] += own_leaf if np.isnan(leaves[feature]) else leaves[feature]
                    leaves[feature] = np.nan
