"""From the network's maps to positions in millimetres."""

from dataclasses import dataclass

import numpy as np

from organloc.scout.network.canvas import CELL, PIXEL, Canvas


@dataclass(frozen=True, eq=False)
class Maps:
    """One view's outputs, per cell. What a distribution lacks of 1 is the chance of being off the image."""

    canvas: Canvas
    landmark_columns: np.ndarray  # (21, columns): a landmark's heat map, summed over the rows
    landmark_rows: np.ndarray  # (21, rows)
    wall_columns: np.ndarray  # (organ × 2, columns): where each organ's shadow starts and ends
    wall_rows: np.ndarray  # (organ × 2, rows): its lower end, then its upper one
    masks: np.ndarray  # (organ, rows, columns) logits
    presence: np.ndarray  # (organ,) probabilities
    # Networks of format 1 lack these.
    spine: np.ndarray | None = None  # (4, rows, columns): see ``spine.find_vertebrae``
    flips: np.ndarray | None = None  # as in ``ViewEstimate``


def find_landmarks(maps: Maps, count: int) -> np.ndarray:
    """(count, 2) positions; NaN for a landmark that is more likely outside the image than in it."""
    cells = np.column_stack([_medians(maps.landmark_columns[:count]), _medians(maps.landmark_rows[:count])])
    cells[np.isnan(cells).any(axis=1)] = np.nan
    return maps.canvas.position_of_cell(cells)


def find_extent(maps: Maps, organ: int, outline: np.ndarray, field: np.ndarray) -> np.ndarray:
    """The (2, 2) extent of an organ's shadow. An end that lies outside the image is put on its edge."""
    walls = slice(2 * organ, 2 * organ + 2)
    cells = np.column_stack([_medians(maps.wall_columns[walls]), _medians(maps.wall_rows[walls])])
    extent = maps.canvas.position_of_cell(cells)
    if np.isnan(extent[:, 1]).any():  # the sides were learned from whole organs only
        extent[:, 0] = outline[:, 0].min(), outline[:, 0].max()
    return np.where(np.isnan(extent), field, extent)


def find_spreads(maps: Maps, organ: int) -> np.ndarray:
    """(2, 2) mm: the mean distance of each wall's distribution from its median."""
    spreads = []
    for walls in (maps.wall_columns, maps.wall_rows):
        own = walls[2 * organ : 2 * organ + 2] + 1e-12
        own = own / own.sum(axis=1, keepdims=True)
        spreads.append((own * np.abs(np.arange(own.shape[1]) - _medians(own)[:, None])).sum(axis=1))
    return np.column_stack(spreads) * CELL * PIXEL


def find_outline(maps: Maps, organ: int) -> np.ndarray | None:
    """A closed polygon round the heaviest run of columns that the organ's mask covers; ``None`` if none.

    It follows each column's top and bottom.
    """
    logits = np.pad(maps.masks[organ], ((1, 1), (0, 0)), constant_values=-20).T
    covered = logits > 0
    heights = covered.sum(axis=1)
    runs = np.cumsum(heights == 0)
    columns = np.flatnonzero((heights > 0) & (runs == np.bincount(runs, heights).argmax()))
    if len(columns) < 2:
        return None
    logits, covered, each = logits[columns], covered[columns], np.arange(len(columns))
    edges = []
    for outward, last in (
        (-1, covered.argmax(axis=1)),
        (1, len(logits.T) - 1 - covered[:, ::-1].argmax(axis=1)),
    ):
        within, beyond = logits[each, last], logits[each, last + outward]
        edges.append(np.column_stack([columns, last - 1 + outward * within / (within - beyond)])[::-outward])
    return maps.canvas.position_of_cell(np.concatenate(edges))


def _medians(distributions: np.ndarray) -> np.ndarray:
    """The median cell of each row, to a fraction; NaN where less than half of the chance is in the image."""
    totals = np.cumsum(distributions, axis=1, dtype=float)
    half, each = totals[:, -1] / 2, np.arange(len(totals))
    cell = (totals < half[:, None]).sum(axis=1)
    median = cell + 0.5 - (totals[each, cell] - half) / np.maximum(distributions[each, cell], 1e-12)
    return np.where(totals[:, -1] >= 0.5, median, np.nan)
