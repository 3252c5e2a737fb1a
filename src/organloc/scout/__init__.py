"""Lungs and heart in AP and lateral scouts: landmarks, boxes and scan plans."""

# As for volumes.
METHODS = {"network": "organloc.scout.network:NetworkMethod", "aam": "organloc.scout.aam.method:AamMethod"}
