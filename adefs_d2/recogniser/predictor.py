"""What can label images and be exported: a recogniser, or the model of `adefs fewshot`."""

import logging
from collections.abc import Sequence
from pathlib import Path

import msgspec
import torch
from torch import Tensor, nn

from adefs_d2.benchmark.regions import CONTEXT_RATIO
from adefs_d2.common.errors import UserError
from adefs_d2.engine.checkpoints import read_checkpoint
from adefs_d2.engine.weights import load_exactly, load_model
from adefs_d2.recogniser.embedder import Embedder
from adefs_d2.recogniser.extraction import embed_photos
from adefs_d2.recogniser.file import on_device
from adefs_d2.recogniser.heads import FinetunedHead, blank_scorer
from adefs_d2.recogniser.inputs import Boxes, Images, PathLike, Photo, check_photos, list_queries
from adefs_d2.recogniser.predictions import UNKNOWN_BELOW, Guess, Prediction

logger = logging.getLogger(__name__)
CROP_BOX_GROWTH = CONTEXT_RATIO**0.5  # of each side, to the area of a benchmark's crop box


class Predictor:
    def __init__(self, embedder: Embedder, head: nn.Module, labels: Sequence[str]) -> None:
        self.embedder, self.head, self.labels = embedder, head, list(labels)

    def predict(
        self,
        images: Images,
        boxes: Boxes | None = None,
        *,
        top_k: int = 5,
        unknown_below: float = UNKNOWN_BELOW,
        image_folder: PathLike | None = None,
        skip_damaged: bool = False,
    ) -> list[Prediction]:
        """One prediction for each image, or for each of its boxes, in the order given.

        `images` is one or several of: a file, a folder, a COCO JSON file with boxes, a Pillow
        image or an RGB array. `boxes` are tight [x, y, width, height] in the upright image.
        About the share `unknown_below` of the classes' true members is called unknown.
        """
        photos = check_photos(list_queries(images, boxes, image_folder), skip_damaged)
        return self.predict_photos(photos, top_k, unknown_below)

    def predict_photos(
        self, photos: Sequence[Photo], top_k: int, unknown_below: float
    ) -> list[Prediction]:
        if top_k < 1 or not 0 <= unknown_below <= 1:
            raise UserError("top_k must be at least 1, and unknown_below from 0 to 1.")
        places = (place for photo in photos for place in photo.places())
        predictions = []
        for vectors in embed_photos(self.embedder, photos):
            for probabilities, familiarity in zip(*self.head(*vectors), strict=True):
                top = self._guesses(probabilities, top_k)
                familiarity = round(float(familiarity), 6)
                label = top[0].label if familiarity >= unknown_below else None
                predictions.append(Prediction(*next(places), label, familiarity, top))
        return predictions

    def export(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write ONNX that takes an image of any size and any number of boxes."""
        from adefs_d2.recogniser.onnx_export import write_onnx  # onnxscript is slow to import

        check_free(Path(path), overwrite)
        write_onnx(Path(path), self.embedder, self.head, self.labels)

    def _guesses(self, probabilities: Tensor, count: int) -> tuple[Guess, ...]:
        values, classes = torch.topk(probabilities, min(count, len(self.labels)))
        pairs = zip(classes.tolist(), values.tolist(), strict=True)
        return tuple(Guess(self.labels[number], round(value, 6)) for number, value in pairs)


class _Finetuned(msgspec.Struct):
    class_names: list[str]
    state: dict


def load_finetuned(path: Path, device: str | None) -> Predictor:
    """From the `model_fewshot.pth` that `adefs fewshot` writes."""
    checkpoint = read_checkpoint(path)
    try:
        stored = msgspec.convert(checkpoint.content.get("novel_classifier"), _Finetuned)
    except msgspec.ValidationError:
        raise UserError(
            f"{path} has no classifier for novel classes. Give it to `adefs teach --weights`, or "
            "use the model_fewshot.pth that `adefs fewshot` writes."
        ) from None
    model = load_model(checkpoint.config(on_device(device)), checkpoint)[0]
    embedder = Embedder(model, CROP_BOX_GROWTH)
    scorer = blank_scorer(embedder.widths[0], len(stored.class_names))
    load_exactly(scorer, stored.state, path)
    logger.warning("%s keeps no examples: its scores are uncalibrated, and never unknown.", path)
    return Predictor(embedder, FinetunedHead(scorer), stored.class_names)


def check_free(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise UserError(f"{path} is a folder. Give the name of a file to write.")
    if path.exists() and not overwrite:
        raise UserError(f"{path} exists. Choose another name, or replace it with --overwrite.")
