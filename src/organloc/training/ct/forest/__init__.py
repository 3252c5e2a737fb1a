"""Training the regression-forest cascade."""

from organloc.training.ct.forest.train import train_forest

# Of a painted-out organ, in calibration. The forest can hardly tell one, and a miss is worse.
REMOVED_WEIGHT = 0.15

__all__ = ["REMOVED_WEIGHT", "train_forest"]
