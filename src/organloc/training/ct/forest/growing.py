"""Growing the splits of one tree from a table of patch means."""

import numpy as np

from organloc.core.compiled import kernel

MOST_JUDGES = 1500  # the voxels of a node that choose its split; more would choose the same
PAIR_SHIFT = 0.25  # of the patches: how far apart in their order, and so in scale, the two of a feature lie


@kernel()
def grow_tree(
    table: np.ndarray,
    targets: np.ndarray,
    rows: np.ndarray,
    depth: int,
    least_leaf: int,
    tries: int,
    seed: int,
) -> np.ndarray:
    """Split ``rows`` of the table so that their ``targets`` (voxels, n) vary least.

    Returns the nodes breadth first, each as first patch, second patch, threshold and left child (or 0).
    """
    np.random.seed(seed)  # noqa: NPY002 - numba's own generator, one for each thread
    rows, spare = rows.copy(), np.empty_like(rows)
    nodes = np.zeros((2 * (len(rows) // least_leaf) + 1, 4), np.int32)
    spans = np.zeros((len(nodes), 3), np.int64)  # start and stop in rows, and depth
    spans[0, 1] = len(rows)
    node, count = 0, 1
    while node < count:
        start, stop, level = spans[node]
        if level < depth and stop - start >= 2 * least_leaf:
            judges = rows[start : stop : 1 + (stop - start) // MOST_JUDGES]
            first, second, threshold = _best_split(table, targets, judges, least_leaf, tries)
            middle = start + _partition(table, rows[start:stop], spare, first, second, threshold)
            if min(middle - start, stop - middle) >= least_leaf:
                nodes[node, 0], nodes[node, 1], nodes[node, 2], nodes[node, 3] = (
                    first,
                    second,
                    threshold,
                    count,
                )
                spans[count, 0], spans[count, 1], spans[count, 2] = start, middle, level + 1
                spans[count + 1, 0], spans[count + 1, 1], spans[count + 1, 2] = middle, stop, level + 1
                count += 2
        node += 1
    return nodes[:count]


@kernel()
def route(table: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """The node at which each row of the table ends."""
    ends = np.empty(len(table), np.int32)
    for row in range(len(table)):
        node = 0
        while nodes[node, 3]:
            value = np.int32(table[row, nodes[node, 0]]) - np.int32(table[row, nodes[node, 1]])
            node = nodes[node, 3] + (value > nodes[node, 2])
        ends[row] = node
    return ends


@kernel(fastmath=True, error_model="numpy")
def _best_split(
    table: np.ndarray, targets: np.ndarray, rows: np.ndarray, least_leaf: int, tries: int
) -> tuple[int, int, int]:
    """Try a run of patches alone, and each less its partner in a second run, at a random threshold each.

    Runs are neighbours in memory, so all tries are scored at once with vector instructions.
    """
    patches, outputs = table.shape[1], targets.shape[1]
    run = min(tries, patches) // 2
    first = _below(patches - run + 1)
    shift = 1 + _below(int(PAIR_SHIFT * patches))
    second = first + shift if first + shift + run <= patches else max(first - shift, 0)

    thresholds = np.empty(2 * run, np.int16)
    for index in range(run):
        one, other = table[rows[_below(len(rows))]], table[rows[_below(len(rows))]]
        alone = np.int32(one[first + index]) + np.int32(other[first + index])
        thresholds[index] = alone // 2
        thresholds[run + index] = (
            alone - np.int32(one[second + index]) - np.int32(other[second + index])
        ) // 2

    goes_right = np.empty((4, 2 * run), np.float32)
    values = np.empty((outputs + 1, 4), np.float32)  # the targets, then 1 to count by
    sums, totals = np.zeros((outputs + 1, 2 * run), np.float32), np.zeros(outputs + 1, np.float32)
    for block in range(0, len(rows), 4):  # four rows a turn, to write the sums a quarter as often
        values[:] = 0
        for slot in range(4):
            row = rows[min(block + slot, len(rows) - 1)]
            _compare(table[row, first:], table[row, second:], thresholds, goes_right[slot])
            if block + slot < len(rows):
                for output in range(outputs):
                    values[output, slot] = targets[row, output] - targets[rows[0], output]
                values[outputs, slot] = 1
        for output in range(outputs + 1):
            a, b, c, d = values[output, 0], values[output, 1], values[output, 2], values[output, 3]
            totals[output] += a + b + c + d
            for index in range(2 * run):
                sums[output, index] += (
                    a * goes_right[0, index]
                    + b * goes_right[1, index]
                    + c * goes_right[2, index]
                    + d * goes_right[3, index]
                )

    right = sums[outputs]
    gains = np.zeros(2 * run, np.float32)
    for output in range(outputs):
        mean = totals[output] / totals[outputs]
        for index in range(2 * run):
            gains[index] += (sums[output, index] - mean * right[index]) ** 2
    for index in range(2 * run):
        left = len(rows) - right[index]
        gains[index] = gains[index] / (left * right[index]) if min(left, right[index]) >= least_leaf else -1
    best = int(gains.argmax())
    return first + best % run, second + best - run if best >= run else 0, thresholds[best]


@kernel(inline="always")
def _compare(firsts: np.ndarray, seconds: np.ndarray, thresholds: np.ndarray, out: np.ndarray) -> None:
    run = len(thresholds) // 2
    pair_thresholds, pair_out = thresholds[run:], out[run:]
    for index in range(run):
        out[index] = np.int16(firsts[index]) > thresholds[index]
    for index in range(run):
        pair_out[index] = (
            np.int16(np.int16(firsts[index]) - np.int16(seconds[index])) > pair_thresholds[index]
        )


@kernel(inline="always")
def _below(limit: int) -> int:
    return int(np.random.random() * limit)  # noqa: NPY002


@kernel()
def _partition(
    table: np.ndarray, rows: np.ndarray, spare: np.ndarray, first: int, second: int, threshold: int
) -> int:
    """Move the rows that go left to the front, in order, and count them."""
    left = right = 0
    for row in rows:
        goes_right = np.int32(table[row, first]) - np.int32(table[row, second]) > threshold
        rows[left] = spare[right] = row
        left += not goes_right
        right += int(goes_right)
    for index in range(right):
        rows[left + index] = spare[index]
    return left
