"""The work of the recogniser's commands. Outputs are checked before the slow part."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from adefs_d2.common.errors import UserError
from adefs_d2.common.files import file_checksum, locked
from adefs_d2.evaluation.recognition import Evaluation
from adefs_d2.recogniser.compiling import compile_recogniser
from adefs_d2.recogniser.evaluating import EVALUATION_WRITERS
from adefs_d2.recogniser.outputs import check_free, check_not_an_input
from adefs_d2.recogniser.predictor import Predictor, load_checkpoint
from adefs_d2.recogniser.teaching import Recogniser

CHECKPOINT_SUFFIXES = (".pth", ".pkl")


def teach(examples: Path, output: Path, overwrite: bool, **options: Any) -> Recogniser:
    """Make and save a recogniser. `options` are those of `Recogniser.teach`."""
    _check_recogniser_name(output)
    check_not_an_input(output, [examples])
    with locked(output):
        check_free(output, overwrite)
        recogniser = Recogniser.teach(examples, **options)
        _save(recogniser, output, overwrite)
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
            _save(recogniser, target, overwrite)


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


def _save(recogniser: Recogniser, path: Path, overwrite: bool) -> None:
    """With the file's lock held. Compiling it now lets even the first `predict` start at once."""
    recogniser.save(path, overwrite=overwrite)
    compile_recogniser(recogniser.encoder, file_checksum(path))


def _check_recogniser_name(path: Path) -> None:
    if path.suffix in CHECKPOINT_SUFFIXES:
        raise UserError(
            f"{path} is, or would pass for, a checkpoint. End a recogniser's name in .safetensors."
        )
