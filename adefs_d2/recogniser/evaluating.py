"""Scores a predictor's answers against labelled photos, and writes the result."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache, partial
from pathlib import Path

from adefs_d2.common.files import write_json
from adefs_d2.evaluation.recognition import Evaluation, Mistake, score_classes
from adefs_d2.recogniser.examples import known_spelling
from adefs_d2.recogniser.predictions import Prediction
from adefs_d2.sources import LabelledImage
from adefs_d2.visualize.evaluation_page import write_evaluation_page

EVALUATION_WRITERS = {
    ".json": lambda path, evaluation: write_json(Path(path), evaluation.as_dict()),
    ".html": write_evaluation_page,
}


def compare(
    answers: Iterable[tuple[LabelledImage, Sequence[Prediction]]],
    labels: Sequence[str],
    *,
    unknown_below: float,
    taught_photos: int,
    left_out: Counter[str],
) -> Evaluation:
    """Each image comes with a prediction for each of its segments."""
    spelling = cache(partial(known_spelling, labels=labels))
    outcomes, mistakes = Counter[tuple[str, str, bool]](), []
    for image, predictions in answers:
        for segment, said in zip(image.segments, predictions, strict=True):
            known = spelling(segment.name)
            truth, best = known or segment.name, said.top[0].label
            outcomes[truth, best, said.label is None] += 1
            if said.label != known:
                scores = said.probability, said.familiarity
                source = image.with_segments([])
                mistakes.append(Mistake(source, said.box, truth, said.label, best, *scores))
    classes = score_classes(outcomes, labels)
    return Evaluation(classes, mistakes, unknown_below, taught_photos, dict(left_out))
