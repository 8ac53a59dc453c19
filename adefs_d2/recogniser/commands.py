"""The work of the recogniser's commands. Outputs are checked before the slow part."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from adefs_d2.common.errors import UserError
from adefs_d2.common.files import file_checksum, locked
from adefs_d2.evaluation.recognition import Evaluation
from adefs_d2.recogniser.evaluating import EVALUATION_WRITERS
from adefs_d2.recogniser.lessons import log_report
from adefs_d2.recogniser.outputs import Answer, Outputs, Totals, check_free, check_not_an_input
from adefs_d2.recogniser.pictures import draw_predictions
from adefs_d2.recogniser.predictions import Prediction
from adefs_d2.recogniser.predictor import Predictor, load_checkpoint
from adefs_d2.recogniser.replicas import Replicas
from adefs_d2.recogniser.teaching import Recogniser
from adefs_d2.sources import LabelledImage, Segment, open_photos

CHECKPOINT_SUFFIXES = (".pth", ".pkl")


def teach(examples: Path, output: Path, overwrite: bool, **options: Any) -> Recogniser:
    """Make and save a recogniser. `options` are those of `Recogniser.teach`."""
    _check_recogniser_name(output)
    check_not_an_input(output, [examples])
    with locked(output):
        check_free(output, overwrite)
        recogniser = Recogniser.teach(examples, **options)
        recogniser.save(output, overwrite=overwrite)
    return recogniser


@contextmanager
def changing(
    path: Path, output: Path | None, overwrite: bool, device: str | None
) -> Iterator[Recogniser]:
    """The recogniser at `path`, which is saved afterwards: to `output`, or else in place.

    Processes that change one file take turns, so each builds on the other's work.
    """
    target, overwrite = output or path, overwrite or output is None
    _check_recogniser_name(target)
    with locked(target, wait=True):
        check_free(target, overwrite)
        recogniser = Recogniser.load(path, device=device)
        before = recogniser.head
        yield recogniser
        if output or recogniser.head is not before:
            recogniser.save(target, overwrite=overwrite)


def predict(
    model: Path,
    inputs: Sequence[Path],
    outputs: Outputs,
    *,
    top_k: int,
    unknown_below: float,
    device: str | None,
    reading: Mapping[str, Any],
    show: Callable[[str], None],
    show_totals: Callable[[Totals], None],
) -> None:
    """Unusable photos raise `UserError` only after the others' results have been written."""
    photos = open_photos(inputs, "predict", exclude=outputs.excluded, **reading)
    replicas = Replicas(partial(open_predictor, model), device)
    predict_images = replicas.spread(
        lambda one: lambda images: one.predict_images(images, photos, top_k, unknown_below),
        photos_to_batch=len(photos),
    )

    def answer(images: Iterable[LabelledImage]) -> Iterator[Answer]:
        for image, said, own in predict_images(images):
            yield Answer(
                image.with_segments(map(_labelled, image.segments, own)),
                "\n".join(map(str, own)),
                partial(draw_predictions, image, said, own),
                [prediction.as_dict() for prediction in own],
            )

    job = {"predict": file_checksum(model), "top_k": top_k, "unknown_below": unknown_below}
    totals = outputs.deliver(photos, answer, replicas.first.labels, job | {"inputs": inputs}, show)
    if outputs.is_written(totals):
        show_totals(totals)
    photos.check()
    log_report(photos)


def evaluate(
    model: Path,
    labelled: Path,
    outputs: Sequence[Path],
    overwrite: bool,
    device: str | None,
    **options: Any,
) -> Evaluation:
    """Score a model and write the result. `options` are those of `Predictor.evaluate`."""
    for output in outputs:
        if output.suffix.lower() not in EVALUATION_WRITERS:
            raise UserError(f"--output {output} must end in {' or '.join(EVALUATION_WRITERS)}.")
        check_not_an_input(output, [model, labelled])
        check_free(output, overwrite)
    evaluation = open_predictor(model, device).evaluate(labelled, **options)
    for output in outputs:
        EVALUATION_WRITERS[output.suffix.lower()](output, evaluation)
    return evaluation


def export(model: Path, output: Path, overwrite: bool) -> None:
    """Write a recogniser or a checkpoint as ONNX."""
    check_not_an_input(output, [model])
    check_free(output, overwrite)
    open_predictor(model, "cpu").export(output, overwrite=overwrite)


def open_predictor(path: Path, device: str | None) -> Predictor:
    """A checkpoint or a recogniser, by the file's suffix."""
    if path.suffix in CHECKPOINT_SUFFIXES:
        return load_checkpoint(path, device)
    return Recogniser.load(path, device=device)


def _labelled(given: Segment, prediction: Prediction) -> Segment:
    """The user's box and outline, with our label. A checkpoint's mask fills in for none."""
    mask = given.mask or prediction.details.get("mask", {}).get("counts")
    return replace(given, name=prediction.label or "", score=prediction.probability, mask=mask)


def _check_recogniser_name(path: Path) -> None:
    if path.suffix in CHECKPOINT_SUFFIXES:
        raise UserError(
            f"{path} is, or would pass for, a checkpoint. End a recogniser's name in .safetensors."
        )
