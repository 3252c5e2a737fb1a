"""A small two-view network that finds landmarks, outlines and organ ends in scouts."""

from organloc.scout.network.method import NetworkMethod

__all__ = ["NetworkMethod"]
