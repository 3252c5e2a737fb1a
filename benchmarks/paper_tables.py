"""Tables 1 and 2 of Gauriau et al. on our data, as Markdown.

    python benchmarks/paper_tables.py $ORGANLOC_DATA/ct FOLDER

Only references by people count. Each patient is measured by the forest of the fold that held them out, whose
calibration is from the other folds. FOLDER holds those forests, as ``tools/rebuild_forest.py`` leaves them.
"""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from organloc.core.geometry import Box
from organloc.core.raster import Raster
from organloc.core.structures import group
from organloc.ct.estimate import Estimate
from organloc.ct.forest.cascade import ForestMethod, Sighting
from organloc.ct.forest.maps import exact_map, fast_map
from organloc.ct.forest.votes import Tally
from organloc.ct.model import CtModel
from organloc.models import StoredModel, read_model
from organloc.progress import show_progress, track
from organloc.training.ct.evaluation import Outcome, outcomes_of
from organloc.training.ct.forest.search import patient_folds
from organloc.training.datasets import read_dataset
from organloc.training.datasets.case import Dataset

BUNDLED = "Local, all passes (bundled)"


class OnePass(ForestMethod):
    """The paper's experiment 1b: one local step, by voxels from the confidence map."""

    def __init__(self, stored: StoredModel) -> None:
        super().__init__(stored)
        self.settings = replace(self.settings, local_passes=1, edge_passes=0)
        self._calibrated = ForestMethod(stored)

    def estimate(self, image: Raster, organs: Sequence[str]) -> dict[str, Estimate]:
        """Presence is calibrated for all passes, so it is judged from those: only the boxes differ."""
        judged = self._calibrated.estimate(image, organs)
        found = super().estimate(image, list(judged))
        return {organ: replace(found[organ], evidence=judged[organ].evidence) for organ in found}


class OnePassFromBox(OnePass):
    """The paper's experiment 1a: the voxels come from the global step's box."""

    def voting_region(self, organ: str, rough: Tally, scan: Box) -> np.ndarray:
        box = rough.box.intersection(scan) or rough.box
        return np.random.default_rng(0).uniform(*box.walls, (self.settings.local_step.voters, 3))


class ExactMaps(ForestMethod):
    def redrawn(self, organ: str, seen: Sighting) -> Raster:
        return exact_map(seen.atlas, seen.fine.boxes, seen.fine.confidences)

    def estimate(self, image: Raster, organs: Sequence[str]) -> dict[str, Estimate]:
        estimates = super().estimate(image, organs)
        return {
            organ: replace(estimates[organ], confidence_map=self.redrawn(organ, seen))
            for organ, seen in self.sightings(image, organs).items()
        }


class OneAtlas(ExactMaps):
    def redrawn(self, organ: str, seen: Sighting) -> Raster:
        return fast_map(self.atlases[organ][0], seen.fine.boxes, seen.fine.confidences)


BOX_ROWS = {
    "Local, from the box (1a)": OnePassFromBox,
    "Local, from the map (1b)": OnePass,
    BUNDLED: ForestMethod,
}
MAP_ROWS = {"Algorithm 1": ExactMaps, "Algorithm 2": ForestMethod, "Algorithm 2, one atlas": OneAtlas}


def measure(dataset: Dataset, folder: Path) -> dict[type, list[Outcome]]:
    outcomes, organs = defaultdict(list), dataset.organs
    for number, (_, cases) in enumerate(patient_folds(dataset, seed=0)):
        stored = read_model(folder / f"forest-fold{number}.npz", task="ct")
        variants = {kind: CtModel(stored) for kind in {*BOX_ROWS.values(), *MAP_ROWS.values()}}
        for kind, variant in variants.items():
            vars(variant)["method"] = kind(stored)
        for case in track(cases.cases, "Measuring"):
            scan = case.load()
            references = {
                o: r for o, r in scan.references.items() if o in organs and r.box and r.box_by == "people"
            }
            if references and case.exact_spacing:
                for kind, variant in variants.items():
                    shown, maps = replace(scan, references=references), kind in MAP_ROWS.values()
                    outcomes[kind] += outcomes_of(
                        variant, shown, dataset.organs, case.id, case.patient, maps=maps
                    )
    return outcomes


def by_organ(outcomes: Sequence[Outcome]) -> list[list[Outcome]]:
    return [[outcome for outcome in outcomes if outcome.organ == organ] for organ in group("paper")]


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|")


def print_figures(title: str, values: Sequence[Sequence[float]]) -> None:
    """Mean ± deviation (median) of each organ, then the mean of the organs' means."""
    cells = [f"{np.mean(own):.1f} ± {np.std(own):.0f} ({np.median(own):.0f})" for own in values]
    print_row(title, *cells, f"{np.mean([np.mean(own) for own in values]):.1f}")


def print_header(title: str, organs: Sequence[Sequence[Outcome]]) -> None:
    print(f"\n{title}\n")
    print_row("", *group("paper"), "all")
    print_row(*["---"] * (len(group("paper")) + 2))
    print_row("patients", *(len({outcome.patient for outcome in own}) for own in organs), "")
    print_row("missed", *(sum(outcome.status == "absent" for outcome in own) for own in organs), "")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("dataset", type=Path)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    with show_progress():
        outcomes = measure(read_dataset(arguments.dataset, organs=list(group("paper"))), arguments.folder)

    masks = {
        title: by_organ([o for o in outcomes[kind] if o.maps and o.reference.mask_by == "people"])
        for title, kind in MAP_ROWS.items()
    }
    print_header("Table 1: confidence maps", masks["Algorithm 2"])
    for title, organs in masks.items():
        print_figures(f"{title}: MD, mm", [[o.maps.contour_distance for o in own] for own in organs])
        print_figures("S, %", [[100 * o.maps.sensitivity for o in own] for own in organs])
        print_figures("P, %", [[100 * o.maps.precision for o in own] for own in organs])

    organs = by_organ(outcomes[ForestMethod])
    print_header("Table 2: wall distance, mm", organs)
    print_figures("Global", [[o.global_distance for o in own] for own in organs])
    for title, kind in BOX_ROWS.items():
        print_figures(title, [[o.wall_distance for o in own] for own in by_organ(outcomes[kind])])


if __name__ == "__main__":
    main()
