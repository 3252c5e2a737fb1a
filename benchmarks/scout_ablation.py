"""The ablation of Song et al. for the bundled AAM: ``python benchmarks/scout_ablation.py``.

On scouts simulated from the validation patients of $ORGANLOC_DATA/ct that show the whole chest.
"""

import os
from pathlib import Path

from organloc.cli.common import print_table
from organloc.scout.aam.method import AamMethod
from organloc.scout.landmarks import LUNGS
from organloc.scout.model import load_model
from organloc.training.scout.ablation import Ablation
from organloc.training.scout.data import ScoutData
from organloc.training.scout.measures import true_status


def main() -> None:
    method, ablation = AamMethod(load_model("aam").stored), Ablation()
    pairs = ScoutData.read(Path(os.environ["ORGANLOC_DATA"], "ct"), split="validation").test_pairs()
    pairs = [pair for pair in pairs if true_status(pair, LUNGS) == "complete"]
    for pair in pairs:
        ablation.add(method, pair, {view: method.sight(each.scout) for view, each in pair.views.items()})
    print(f"{len(pairs)} pairs of {len({pair.patient for pair in pairs})} patients")
    for table in ablation.tables():
        print(f"\n{table.title}")
        print_table(table.header, table.rows)


if __name__ == "__main__":
    main()
