"""The method of Song et al.: detectors, joint consensus, then a hierarchical active appearance model."""
