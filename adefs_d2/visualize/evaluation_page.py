"""The page of `adefs evaluate`: the figures, and a picture of each mistake."""

from collections import defaultdict
from pathlib import Path

from adefs_d2.evaluation.detection import Unmatched
from adefs_d2.evaluation.recognition import Evaluation, Mistake
from adefs_d2.visualize.pages import jpeg_crop, write_page

MAX_KINDS, MAX_PICTURES = 100, 400  # of mistakes, so that the page stays at a few megabytes
MAX_FINDS = 120  # misses, and as many false finds


def write_evaluation_page(path: Path, evaluation: Evaluation) -> None:
    """One file that needs no other. The commonest kinds of mistake come first, the surest first."""
    by_kind = defaultdict(list)
    for mistake in sorted(evaluation.mistakes, key=lambda item: -item.probability):
        by_kind[mistake.truth, mistake.label].append(mistake)
    kinds = sorted(by_kind.values(), key=len, reverse=True)[:MAX_KINDS]
    each = max(n for n in range(MAX_PICTURES + 1) if _count(kinds, n) <= MAX_PICTURES)
    content = {
        "evaluation": evaluation,
        "kinds": [(len(mistakes), mistakes[:each]) for mistakes in kinds],
        "shown": _count(kinds, each),
        "most_finds": MAX_FINDS,
    }
    write_page(Path(path), "evaluation.html.j2", content, {"picture": _picture})


def _count(kinds: list[list[Mistake]], each: int) -> int:
    return sum(min(len(mistakes), each) for mistakes in kinds)


def _picture(mistake: Mistake | Unmatched) -> bytes:
    image = mistake.image
    return jpeg_crop(image.read, image.width, mistake.box or (0, 0, image.width, image.height))
