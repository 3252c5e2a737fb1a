"""What scout methods are trained and measured on: CT scans to simulate from, or a user's real scouts."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from organloc.core.errors import InputError
from organloc.core.files import PathLike
from organloc.training.datasets import read_dataset
from organloc.training.datasets.case import Dataset
from organloc.training.overlap import scan_digest
from organloc.training.scout.marked import markup_files, read_marked
from organloc.training.scout.pair import LabelledPair
from organloc.training.scout.simulated import prepare_bodies, simulated_pairs
from organloc.training.scout.simulation.appearance import Style
from organloc.training.scout.simulation.body import Body
from organloc.training.scout.variation import varied_pairs

TRAINING_PAIRS = 1000  # in all, shared among the patients
MOST_PAIRS_PER_CASE = 20
TEST_PAIRS_PER_CASE = 4
TEST_SEED = 1_000_003  # apart from any seed that a user is likely to train with


@dataclass(frozen=True, eq=False)
class ScoutData:
    bodies: tuple[Body, ...] = ()
    marked: tuple[LabelledPair, ...] = ()

    @classmethod
    def read(
        cls,
        *sources: PathLike | Dataset,
        split: str | None = None,
        studies: Callable[[Path], list[LabelledPair]] | None = None,
    ) -> ScoutData:
        """Read ``sources``: CT data sets, of which ``split`` picks a part, and folders of marked scouts.

        A folder that is neither is handed to ``studies``, if given.
        """
        bodies: list[Body] = []
        marked: list[LabelledPair] = []
        for source in sources:
            if not isinstance(source, Dataset) and _holds_marked_scouts(Path(source)):
                marked += read_marked(Path(source))
            elif isinstance(dataset := _read_scans(source, studies), list):
                marked += dataset
            else:
                bodies += prepare_bodies(dataset if split is None else dataset.split(split))
        if not bodies and not marked:
            raise InputError(
                f"There is no {split or 'labelled'} scan with masks of both lungs and the heart to simulate "
                "scouts from, and no scout with a .mrk.json file beside it."
            )
        return cls(tuple(bodies), tuple(marked))

    @property
    def patients(self) -> list[str]:
        """Sorted by kind, so that every n-th of them is a fair share of whole and of pristine chests."""
        kinds = {pair.patient: (False, False, False) for pair in self.marked}
        kinds |= {body.patient: (bool(body.lung_cuts), body.cropped, body.true_hu) for body in self.bodies}
        return sorted(kinds, key=lambda patient: (kinds[patient], patient))

    @property
    def scans(self) -> list[tuple[str, str]]:
        """The patient and the digest of each scan and real scout."""
        marked = [
            (pair.patient, scan_digest(each.scout.values))
            for pair in self.marked
            for each in pair.views.values()
        ]
        return [(body.patient, body.digest) for body in self.bodies] + marked

    def only(self, patients: Collection[str]) -> ScoutData:
        return ScoutData(
            tuple(body for body in self.bodies if body.patient in patients),
            tuple(pair for pair in self.marked if pair.patient in patients),
        )

    def folds(self, count: int) -> list[ScoutData]:
        """Split by patient."""
        patients = self.patients
        return [self.only(set(patients[fold::count])) for fold in range(count)]

    def training_pairs(self, *, per_case: int, seed: int) -> list[LabelledPair]:
        """Several of each patient, in varied shapes and looks."""
        simulated = simulated_pairs(self.bodies, per_case=per_case, seed=seed)
        return [*simulated, *varied_pairs(self.marked, per_pair=per_case, seed=seed)]

    def test_pairs(
        self, *, per_case: int = TEST_PAIRS_PER_CASE, style: Style = "training"
    ) -> list[LabelledPair]:
        """The real pairs as they are, and simulated ones in the patients' own shapes."""
        measurable = [body for body in self.bodies if body.exact_spacing]
        simulated = simulated_pairs(measurable, per_case=per_case, seed=TEST_SEED, style=style, warp=False)
        return [*simulated, *self.marked]

    def pairs_per_case(self) -> int:
        """How many training pairs of each case make about ``TRAINING_PAIRS``."""
        return max(2, min(round(TRAINING_PAIRS / (len(self.bodies) + len(self.marked))), MOST_PAIRS_PER_CASE))


def _holds_marked_scouts(folder: Path) -> bool:
    """CT data sets are told by their label maps, since they may hold markups too."""
    return bool(markup_files(folder)) and not any(folder.rglob("*.nii*"))


def _read_scans(
    source: PathLike | Dataset, studies: Callable[[Path], list[LabelledPair]] | None
) -> Dataset | list[LabelledPair]:
    try:
        return source if isinstance(source, Dataset) else read_dataset(source)
    except InputError as error:
        assert not isinstance(source, Dataset)
        if studies and Path(source).is_dir() and (pairs := studies(Path(source))):
            return pairs
        or_ct = ", or the CT of the same study and frame of reference" if studies else ""
        raise InputError(
            f"No real scout in {source} has its landmarks beside it, as a .mrk.json file{or_ct}. {error}"
        ) from error
