"""Data set layouts, augmentation, trainers and evaluation. Only this package imports torch."""
