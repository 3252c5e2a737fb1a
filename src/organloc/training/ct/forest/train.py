"""Training the whole cascade."""

from dataclasses import replace
from functools import partial

import numpy as np

from organloc.ct.forest.atlases import ATLAS_STEPS
from organloc.ct.forest.cascade import ForestMethod
from organloc.ct.forest.evidence import APPEARANCE_LENGTH
from organloc.ct.forest.settings import Settings
from organloc.models import StoredModel
from organloc.progress import track
from organloc.training.ct.forest.fitting import fit_forest
from organloc.training.ct.forest.samples import Samples, random_patches
from organloc.training.ct.forest.sampling import Sampler
from organloc.training.ct.forest.search import search_settings
from organloc.training.ct.forest.survey import Survey, survey
from organloc.training.datasets.case import Dataset

ORGANS_AT_ONCE = 12  # whose training voxels are in memory together
APPEARANCE_SCANS = 40


def train_forest(
    dataset: Dataset, *, seed: int = 0, search: bool = False, settings: Settings | None = None
) -> StoredModel:
    """Train on every case of ``dataset``. Organs that no case shows are left out of the model.

    ``search`` first improves the settings by cross-validation.
    """
    settings = settings or Settings()
    return _train(dataset, best_settings(dataset, settings, seed=seed) if search else settings, seed=seed)


def best_settings(dataset: Dataset, start: Settings, *, seed: int = 0) -> Settings:
    return search_settings(dataset, start, partial(_train, seed=seed, boxes_only=True), seed=seed)


def _train(dataset: Dataset, settings: Settings, *, seed: int, boxes_only: bool = False) -> StoredModel:
    rng = np.random.default_rng(seed)
    found = survey(dataset)
    sampler = Sampler(dataset, found, settings)

    step = settings.global_step
    patches = random_patches(step, rng)
    global_forest = fit_forest(sampler.for_global_step(patches, rng), patches, step, rng, "Global forest")
    arrays = global_forest.to_arrays("global")
    arrays["atlases"] = (found.atlases * ATLAS_STEPS).round().astype(np.uint8)

    step = settings.local_step
    patches = random_patches(step, rng)
    for first in range(0, len(found.organs), ORGANS_AT_ONCE):
        organs = range(len(found.organs))[first : first + ORGANS_AT_ONCE]
        drawn = sampler.for_local_step(organs, global_forest, patches, rng)
        for organ in organs:
            forest = fit_forest(Samples.joined(drawn.pop(organ)), patches, step, rng, found.organs[organ])
            arrays |= forest.to_arrays(f"local{organ}")

    arrays["appearances"] = np.zeros((len(found.organs), APPEARANCE_LENGTH))
    stored = StoredModel(
        "ct", "forest", {"organs": list(found.organs), "settings": settings.to_dict()}, arrays
    )
    if boxes_only:
        return stored
    appearances = _typical_appearances(ForestMethod(stored), dataset, found, seed)
    return replace(stored, arrays={**arrays, "appearances": appearances})


def _typical_appearances(method: ForestMethod, dataset: Dataset, found: Survey, seed: int) -> np.ndarray:
    """The median appearance of each organ, over some of the scans that show the most of it."""
    known_walls = found.is_known.sum(axis=(2, 3))
    shuffled = np.random.default_rng(seed).permutation(len(known_walls))
    examples = {
        organ: shuffled[counts[shuffled] == counts.max()][:APPEARANCE_SCANS]
        for organ, counts in zip(found.organs, known_walls.T, strict=True)
    }
    seen: dict[str, list[np.ndarray]] = {organ: [] for organ in found.organs}
    for row in track(np.unique(np.concatenate(list(examples.values()))), "Measuring how organs look"):
        organs = [organ for organ, rows in examples.items() if row in rows]
        for organ, sighting in method.sightings(dataset.cases[row].load().hu, organs).items():
            seen[organ].append(sighting.appearance)
    return np.array([np.median(rows or [np.zeros(APPEARANCE_LENGTH)], axis=0) for rows in seen.values()])
