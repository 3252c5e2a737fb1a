"""``python tools/train_orientation.py DATASET MODEL`` trains the orientation network.

Every CT model shares the bundled one, so ``organloc train`` has no need of this.
"""

import sys

from organloc.progress import show_progress
from organloc.training.ct.network.trainer import Effort, NetworkTrainer
from organloc.training.datasets import read_dataset

if __name__ == "__main__":
    _, dataset, output = sys.argv
    with show_progress():
        training = read_dataset(dataset).split("train")
        NetworkTrainer(training, Effort.default()).train_orientation(training).save(output)
