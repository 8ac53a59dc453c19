"""The work of `adefs find`."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from adefs_d2.common.errors import UserError
from adefs_d2.common.files import file_checksum
from adefs_d2.common.tables import write_table
from adefs_d2.recogniser.commands import open_predictor
from adefs_d2.recogniser.finds import draw_finds, threshold_of
from adefs_d2.recogniser.outputs import Answer, Outputs, Totals, check_free, check_not_an_input
from adefs_d2.recogniser.progress import log_report
from adefs_d2.recogniser.replicas import Replicas
from adefs_d2.sources import LabelledImage, open_photos


@dataclass
class TotalsByPhoto(Totals):
    """Also keeps each photo's counts."""

    by_photo: list[tuple[str, Counter[str]]] = field(default_factory=list)

    def count(self, image: LabelledImage) -> None:
        super().count(image)
        self.by_photo.append((image.name, Counter(segment.name for segment in image.segments)))

    def write(self, path: Path, labels: Sequence[str]) -> None:
        rows = ([name, *(counts[label] for label in labels)] for name, counts in self.by_photo)
        write_table(path, ["image", *labels], rows)


def find(
    model: Path,
    inputs: Sequence[Path],
    outputs: Outputs,
    *,
    counts: Path | None,
    min_score: float | None,
    device: str | None,
    reading: Mapping[str, Any],
    show: Callable[[str], None],
    show_totals: Callable[[Totals], None],
) -> None:
    """Unusable photos raise `UserError` only after the others' results have been written."""
    if counts:
        _check_counts_file(counts, outputs)
    threshold, excluded = threshold_of(min_score), [*outputs.excluded, counts]
    photos = open_photos(inputs, "find", exclude=excluded, **reading)
    replicas = Replicas(partial(open_predictor, model), device)
    labels = replicas.first.labels
    find_in_images = replicas.spread(
        lambda one: partial(
            one.find_in_images,
            photos=photos,
            generator=one.proposal_generator(),
            threshold=threshold,
        )
    )

    def answer(images: Iterable[LabelledImage]) -> Iterator[Answer]:
        for image, finds in find_in_images(images):
            if outputs.file:
                show(finds.summary())
            records = finds.records() if outputs.format in outputs.record_writers else []
            draw = partial(draw_finds, image, finds, labels)
            yield Answer(image.with_segments(finds.segments), str(finds), draw, records)

    job = {"find": file_checksum(model), "min_score": threshold, "inputs": inputs}
    by_photo = TotalsByPhoto() if counts else None
    totals = outputs.deliver(
        photos, answer, labels, job | {"format": outputs.format}, show, by_photo
    )
    if outputs.is_written(totals):
        if counts and by_photo:
            by_photo.write(counts, labels)
        show_totals(totals)
    photos.check()
    log_report(photos)


def _check_counts_file(counts: Path, outputs: Outputs) -> None:
    if counts.suffix.lower() != ".csv":
        raise UserError(f"--counts {counts} must end in .csv.")
    if outputs.file and counts.resolve().is_relative_to(outputs.file.resolve()):
        raise UserError(f"--counts must lie outside --output {outputs.file}.")
    check_not_an_input(counts, outputs.inputs)
    check_free(counts, outputs.overwrite)
