"""A rejection cascade of Haar features for each landmark, run coarse to fine."""
