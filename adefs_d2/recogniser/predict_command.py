"""The work of `adefs predict`. It imports torch only if the cache cannot stand in for the model."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace
from PIL import Image

from adefs_d2.common.files import file_checksum
from adefs_d2.recogniser.compiled import CompiledRecogniser
from adefs_d2.recogniser.outputs import Answer, Outputs, Totals
from adefs_d2.recogniser.predictions import Prediction
from adefs_d2.recogniser.progress import log_report
from adefs_d2.recogniser.replicas import Replicas
from adefs_d2.sources import LabelledImage, Segment, open_photos

if TYPE_CHECKING:
    from adefs_d2.recogniser.predictor import Predictor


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
    checksum = file_checksum(model) if model.is_file() else ""

    def load(device: str | None) -> "Predictor | CompiledRecogniser":
        whole = partial(_open_whole, model, device)
        is_on_cpu = device == "cpu" or not (device or shutil.which("nvidia-smi"))
        if not is_on_cpu or outputs.pictures:
            return whole()
        return CompiledRecogniser.load(checksum, len(photos), whole) or whole(checksum)

    replicas = Replicas(load, device)
    predict_images = replicas.spread(
        lambda one: lambda images: one.predict_images(images, photos, top_k, unknown_below),
        photos_to_batch=len(photos),
    )

    def answer(images: Iterable[LabelledImage]) -> Iterator[Answer]:
        for image, said, own in predict_images(images):
            yield Answer(
                image.with_segments(map(_labelled, image.segments, own)),
                "\n".join(map(str, own)),
                partial(_draw, image, said, own),
                [prediction.as_dict() for prediction in own],
            )

    job = {"predict": checksum, "top_k": top_k, "unknown_below": unknown_below}
    totals = outputs.deliver(photos, answer, replicas.first.labels, job | {"inputs": inputs}, show)
    if outputs.is_written(totals):
        show_totals(totals)
    photos.check()
    log_report(photos)


def _open_whole(model: Path, device: str | None, checksum: str = "") -> "Predictor":
    """With the file's checksum, it is also compiled for the next run."""
    from adefs_d2.recogniser.commands import open_predictor
    from adefs_d2.recogniser.compiling import compile_recogniser

    predictor = open_predictor(model, device)
    if checksum and file_checksum(model) == checksum:  # another process may have just changed it
        compile_recogniser(predictor.encoder, checksum)
    return predictor


def _draw(image: LabelledImage, output: Any, predictions: list[Prediction]) -> Image.Image:
    from adefs_d2.recogniser.pictures import draw_predictions

    return draw_predictions(image, output, predictions)


def _labelled(given: Segment, prediction: Prediction) -> Segment:
    """The user's box and outline, with our label. A checkpoint's mask fills in for none."""
    mask = given.mask or prediction.details.get("mask", {}).get("counts")
    return replace(given, name=prediction.label or "", score=prediction.probability, mask=mask)
