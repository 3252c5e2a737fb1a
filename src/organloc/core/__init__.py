"""The types and tables that every other package builds on."""
