"""LightGBM's own margins, several times as fast.

LightGBM takes one row down one tree, and mispredicts a branch at most nodes. Here many walks go down one level at a
time, with no branch: a block of rows through one tree, or a lone row through all trees. For that, every value becomes
an integer, and every node asks the same two questions.
"""

from collections import defaultdict

import numpy as np

from fraud_models.compiling import compiled
from fraud_models.data.features.curves import float_ordinals

_BLOCK = 128  # rows
_FEW_ROWS = 12  # fewer go one at a time
_ZERO = np.float32(1e-35)  # LightGBM takes any value up to this size for zero
_LOWEST, _HIGHEST = np.iinfo(np.int32).min, np.iinfo(np.int32).max
_INFINITY = 0x7F800000  # a float32's bits; those of NaN are above it
# In LightGBM's `decision_type`. Its third kind of missing value, zero, is one that no setting of ours asks for.
_CATEGORICAL, _MISSING_LEFT, _SAW_MISSING = 1, 2, 8
# A row goes to the node after `left` if its cell is above the threshold, or its category's flag is set.
_NODE = np.dtype([("cell", "u4"), ("threshold", "i4"), ("left", "u4"), ("flags", "u4"), ("last_flag", "u4")])


class Forest:
    def __init__(self, content: bytes) -> None:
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
        by_category = kind & _CATEGORICAL > 0
        nodes["threshold"][splits[~by_category]] = _at_most(threshold[~by_category])
        flags, starts, lengths = _category_flags(text, tree[by_category], threshold[by_category].astype(int))
        nodes["flags"][splits[by_category]], nodes["last_flag"][splits[by_category]] = starts, lengths

        depths, level = np.zeros(len(roots), np.int64), roots
        while len(level := level[nodes["left"][level] != level]):
            depths[np.unique(roots.searchsorted(level, "right") - 1)] += 1
            level = np.concatenate([nodes["left"][level], nodes["left"][level] + 1])
        self._arrays = (nodes, values, roots.astype(np.uint32), depths, flags)

    def margins(self, numbers: np.ndarray, categories: np.ndarray) -> np.ndarray:
        margins = np.zeros(len(numbers))
        numbers, categories = (
            np.ascontiguousarray(numbers.T, np.float32),
            np.ascontiguousarray(categories.T, np.int32),
        )
        _add_margins(margins, numbers, categories, *self._arrays)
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
def _fill(cells: np.ndarray, numbers: np.ndarray, categories: np.ndarray, row: int) -> None:
    """`numbers` and `categories` are [features, rows]."""
    for i in range(len(numbers)):
        bits = np.float32(numbers[i, row] + np.float32(0)).view(np.int32)
        ordinal, missing = bits ^ ((bits >> 31) & _HIGHEST), bits & _HIGHEST > _INFINITY
        cells[2 * i] = _LOWEST if missing else ordinal
        cells[2 * i + 1] = _HIGHEST if missing else ordinal
    for i in range(len(categories)):
        cells[2 * (len(numbers) + i)] = cells[2 * (len(numbers) + i) + 1] = categories[i, row]


@compiled
def _child(node: np.record, cell: np.int32, flags: np.ndarray) -> np.uint32:
    flag = flags[node.flags + min(np.uint32(cell), node.last_flag)]
    return node.left + np.uint32(cell > node.threshold) + flag


@compiled
def _add_margins(
    margins: np.ndarray,
    numbers: np.ndarray,
    categories: np.ndarray,
    nodes: np.ndarray,
    values: np.ndarray,
    roots: np.ndarray,
    depths: np.ndarray,
    flags: np.ndarray,
) -> None:
    """Leaves are summed in the order of their trees, as LightGBM does."""
    cells = np.empty((min(len(margins), _BLOCK), 2 * (len(numbers) + len(categories))), np.int32)
    at = np.empty(max(_BLOCK, len(roots)), np.uint32)
    for start in range(0, len(margins), _BLOCK):
        n_rows = min(len(margins) - start, _BLOCK)
        for row in range(n_rows):
            _fill(cells[row], numbers, categories, start + row)
        if n_rows < _FEW_ROWS:
            for row in range(n_rows):
                deepest, total = 0, 0.0
                for tree in range(len(roots)):
                    at[tree], deepest = roots[tree], max(deepest, depths[tree])
                for _ in range(deepest):
                    for tree in range(len(roots)):
                        node = nodes[at[tree]]
                        at[tree] = _child(node, cells[row, node.cell], flags)
                for tree in range(len(roots)):
                    total += values[at[tree]]
                margins[start + row] = total
            continue
        sums = margins[start : start + n_rows]
        for tree in range(len(roots)):
            for row in range(n_rows):
                at[row] = roots[tree]
            for _ in range(depths[tree]):
                for row in range(n_rows):
                    node = nodes[at[row]]
                    at[row] = _child(node, cells[row, node.cell], flags)
            for row in range(n_rows):
                sums[row] += values[at[row]]
