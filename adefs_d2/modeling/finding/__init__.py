"""Finds objects from a few examples, with no training run. docs/finding.md has the method."""
