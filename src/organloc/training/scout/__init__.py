"""Training and evaluating the localizers for scouts."""
