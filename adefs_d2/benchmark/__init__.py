"""Regions, splits, crop boxes and class labels; writes and opens the benchmark folder. No torch."""
