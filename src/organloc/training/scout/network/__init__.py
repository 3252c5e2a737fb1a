"""Training the scout network. Importing this imports torch."""

from organloc.training.scout.network.trainer import train_network

__all__ = ["train_network"]
