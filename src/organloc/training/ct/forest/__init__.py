"""Training the regression-forest cascade."""

from organloc.training.ct.forest.train import train_forest

__all__ = ["train_forest"]
