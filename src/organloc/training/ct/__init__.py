"""Training and evaluating the localizers for CT volumes."""
