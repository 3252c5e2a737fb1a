"""Training the method of Song et al."""
