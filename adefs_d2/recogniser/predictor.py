"""What can label images and be exported: a recogniser, or a checkpoint with all its heads."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor

from adefs_d2.benchmark.regions import CONTEXT_RATIO
from adefs_d2.common.errors import UserError
from adefs_d2.config import settings_of
from adefs_d2.config.checks import is_episodic
from adefs_d2.engine.checkpoints import read_checkpoint
from adefs_d2.engine.weights import load_model
from adefs_d2.modeling.postprocessing import Output
from adefs_d2.modeling.query_head import finetuned_classes
from adefs_d2.recogniser.details import image_details, region_details
from adefs_d2.recogniser.encoder import Encoder
from adefs_d2.recogniser.file import on_device
from adefs_d2.recogniser.inputs import Boxes, Images, PathLike, Photo, check_photos, list_queries
from adefs_d2.recogniser.predictions import UNKNOWN_BELOW, Guess, Prediction

logger = logging.getLogger(__name__)
CROP_BOX_GROWTH = CONTEXT_RATIO**0.5  # of each side, to the area of a benchmark's crop box


class Predictor:
    """Turns the outputs of an encoder's model into `Prediction`s."""

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder

    @property
    def labels(self) -> list[str]:
        """The names of the classes."""
        return list(self.encoder.model.roi_heads.class_names)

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
        answers = self.predict_photos(photos, top_k, unknown_below)
        return [prediction for _, _, predictions in answers for prediction in predictions]

    def predict_photos(
        self, photos: Sequence[Photo], top_k: int, unknown_below: float
    ) -> Iterator[tuple[Photo, Output, list[Prediction]]]:
        """Each photo as soon as it is done, with the model's output and its boxes' predictions."""
        if top_k < 1 or not 0 <= unknown_below <= 1:
            raise UserError("top_k must be at least 1, and unknown_below from 0 to 1.")
        sources = self.encoder.model.all_sources
        for photo, output in self.encoder.describe(photos):
            instances, of_image, predictions = output["instances"], image_details(output), []
            familiarities = instances.get_fields().get("familiarity", torch.ones(len(instances)))
            for index, place in enumerate(photo.places()):
                top = self._guesses(instances.pred_probabilities[index], top_k)
                familiarity = round(float(familiarities[index]), 6)
                label = top[0].label if familiarity >= unknown_below else None
                details = (
                    region_details(output, index, refines_boxes="box" in sources) if sources else {}
                )
                predictions.append(Prediction(*place, label, familiarity, top, details | of_image))
            yield photo, output, predictions

    def export(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write ONNX that takes an image of any size and any number of boxes."""
        from adefs_d2.recogniser.onnx_export import write_onnx  # onnxscript is slow to import

        check_free(Path(path), overwrite)
        write_onnx(Path(path), self.encoder)

    def _guesses(self, probabilities: Tensor, count: int) -> tuple[Guess, ...]:
        labels = self.encoder.model.roi_heads.class_names
        values, classes = torch.topk(probabilities, min(count, len(labels)))
        pairs = zip(classes.tolist(), values.tolist(), strict=True)
        return tuple(Guess(labels[number], round(value, 6)) for number, value in pairs)


def load_checkpoint(path: Path, device: str | None) -> Predictor:
    """A `model_fewshot.pth` predicts the novel classes, and any other checkpoint the base ones."""
    checkpoint = read_checkpoint(path)
    cfg, model, _ = load_model(checkpoint.config(on_device(device)), checkpoint)
    model.roi_heads.novel = finetuned_classes(checkpoint.content, path)
    if is_episodic(cfg) and not model.roi_heads.novel:
        raise UserError(
            f"{path} was trained on episodes, so it has no classes of its own. Give it to `adefs "
            "teach --weights`, or use the model_fewshot.pth that `adefs fewshot` writes."
        )
    if unknown := set(checkpoint.sources) - set(model.all_sources):
        logger.warning("Without --plugin, these heads say nothing: %s", ", ".join(sorted(unknown)))
    logger.warning("%s keeps no examples: its scores are uncalibrated, and never unknown.", path)
    return Predictor(Encoder(model, settings_of(cfg), CROP_BOX_GROWTH))


def check_free(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise UserError(f"{path} is a folder. Give the name of a file to write.")
    if path.exists() and not overwrite:
        raise UserError(f"{path} exists. Choose another name, or replace it with --overwrite.")
