"""Lungs and heart in AP and lateral scouts: landmarks, boxes and scan plans."""
