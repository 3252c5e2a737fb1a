"""Training the landmark detectors."""
