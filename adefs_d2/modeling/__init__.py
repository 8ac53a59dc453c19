"""Trunks, the meta-architecture, ROI heads, AGAM, AM3 and the supervision sources."""

from adefs_d2.modeling import am3, episodic_heads, roi_heads, trunks  # noqa: F401
from adefs_d2.modeling.meta_arch import RegionClassifier

__all__ = ["RegionClassifier"]
