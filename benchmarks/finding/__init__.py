"""Measures `adefs find`, and fits the few weights that it ships. See docs/finding.md."""
