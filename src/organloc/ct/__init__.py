"""Organs in CT volumes: one global-to-local localizer with two methods, forest and network."""

# A method's class, as "module:Class"; the default first. Only the one that is used gets imported.
METHODS = {"network": "organloc.ct.network:NetworkMethod", "forest": "organloc.ct.forest:ForestMethod"}
