"""Training the regression-forest cascade."""

from organloc.training.ct.forest.train import train_forest

# In calibration, of a painted-out organ. The forest can hardly tell one, few patients lack one, and a miss is
# worse.
REMOVED_WEIGHT = 0.15

__all__ = ["REMOVED_WEIGHT", "train_forest"]
