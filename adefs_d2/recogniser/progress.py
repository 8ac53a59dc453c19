"""Tells the user how the work on some photos is going."""

import logging
from collections.abc import Iterable

from tqdm import tqdm

from adefs_d2.sources import LabelledImage, Photos

logger = logging.getLogger(__name__)


def with_progress(images: Iterable[LabelledImage], total: int) -> Iterable[LabelledImage]:
    """Shows a bar on a terminal, if the work takes more than a moment."""
    return tqdm(images, total=total, unit="photo", leave=False, disable=None, delay=1)


def log_report(photos: Photos) -> None:
    """Say which splits were read, and what was left out."""
    if lines := photos.report():
        logger.warning("%s", "\n".join(lines))
