"""Finds objects from a few examples, with no training run. docs/finding-method.md says how."""
