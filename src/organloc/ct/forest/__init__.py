"""The regression-forest cascade of Gauriau et al. (MICCAI 2014), with its confidence maps."""

from organloc.ct.forest.cascade import ForestMethod

__all__ = ["ForestMethod"]
