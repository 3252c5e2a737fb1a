"""Organs in CT volumes: one global-to-local localizer with two methods, forest and network."""

# What builds each method from a stored model, as "module:name"; the default first.
# Only the one that is used gets imported.
METHODS = {"network": "organloc.ct.network:network_method", "forest": "organloc.ct.forest:ForestMethod"}
