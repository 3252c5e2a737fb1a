"""Organs in CT volumes: one global-to-local localizer with two methods, forest and network."""
