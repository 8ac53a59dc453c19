"""What can label images and be exported: a recogniser, or a checkpoint with all its heads."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from adefs_d2.benchmark.regions import CROP_BOX_GROWTH
from adefs_d2.common.errors import UserError
from adefs_d2.config import config_from_settings, settings_of
from adefs_d2.config.checks import is_episodic
from adefs_d2.engine.checkpoints import read_checkpoint
from adefs_d2.engine.weights import load_model
from adefs_d2.evaluation.detection import score_finds
from adefs_d2.evaluation.recognition import Evaluation
from adefs_d2.modeling.finding.proposals import SegmentProposals
from adefs_d2.modeling.postprocessing import Output
from adefs_d2.modeling.query_head import finetuned_classes
from adefs_d2.recogniser.details import image_details, region_details
from adefs_d2.recogniser.encoder import Encoder
from adefs_d2.recogniser.evaluating import compare
from adefs_d2.recogniser.file import on_device
from adefs_d2.recogniser.finds import PhotoFinds, find_in_photo, threshold_of
from adefs_d2.recogniser.outputs import check_free
from adefs_d2.recogniser.predictions import UNKNOWN_BELOW, Prediction, check_options
from adefs_d2.recogniser.progress import log_report, with_progress
from adefs_d2.sources import LabelledImage, Photos, open_photos
from adefs_d2.sources.photos import DAMAGED, Boxes, Images, Inputs, PathLike

logger = logging.getLogger(__name__)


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
        **reading: Any,
    ) -> list[Prediction]:
        """One prediction for each image, or for each of its boxes, in the order given.

        Args:
            images: one or several of a file, a folder, an export with boxes, a Pillow image and
                an RGB array.
            boxes: tight [x, y, width, height] in the upright image.
            unknown_below: about this share of the classes' true members is called unknown.
            reading: `image_folder`, `skip_damaged`, `boxes_on` and `shard`, as for `open_photos`.
        """
        photos = open_photos(images, "predict", boxes=boxes, **reading)
        usable = photos.read_all()
        answers = self.predict_images(
            with_progress(usable, len(usable)), photos, top_k, unknown_below
        )
        predictions = [prediction for _, _, own in answers for prediction in own]
        photos.check()
        log_report(photos)
        return predictions

    def find(
        self, images: Images, *, min_score: float | None = None, **reading: Any
    ) -> list[PhotoFinds]:
        """The objects in each image, with their boxes, masks, scores and counts.

        Args:
            images: as for `predict`. Any labels that come with them are not used.
            min_score: from 0 to 1, in place of the default threshold.
            reading: `image_folder`, `skip_damaged` and `shard`, as for `open_photos`.
        """
        threshold, generator = threshold_of(min_score), self.proposal_generator()
        photos = open_photos(images, "find", **reading)
        usable = photos.read_all()
        found = self.find_in_images(
            with_progress(usable, len(usable)), photos, generator, threshold
        )
        results = [finds for _, finds in found]
        photos.check()
        log_report(photos)
        return results

    def find_in_images(
        self,
        images: Iterable[LabelledImage],
        photos: Photos,
        generator: SegmentProposals,
        threshold: float,
    ) -> Iterator[tuple[LabelledImage, PhotoFinds]]:
        """Each image as soon as it is done. `photos` counts any that fail to decode."""
        for image in images:
            try:
                yield image, find_in_photo(self.encoder.model, generator, image, threshold)
            except UserError as fault:
                photos.left_out.add(DAMAGED, str(fault))

    @property
    def can_find(self) -> bool:
        """Whether `evaluate` also scores `find`."""
        return False

    def proposal_generator(self) -> SegmentProposals:
        """What proposes objects to `find`. Without examples, it outlines whatever it can."""
        name = {"MODEL.PROPOSAL_GENERATOR.NAME": SegmentProposals.__name__}
        generator = SegmentProposals(config_from_settings(self.encoder.settings | name))
        generator.encoders.eval()  # loads them: a failed download must not pass for a damaged photo
        return generator

    def evaluate(
        self,
        labelled: Inputs,
        *,
        unknown_below: float = UNKNOWN_BELOW,
        find: bool = True,
        min_score: float | None = None,
        **reading: Any,
    ) -> Evaluation:
        """Score the predictions for labelled images or boxes, given as to `Recogniser.teach`.

        An export's held-out splits are used. Photos that were taught are left out, and counted.
        With `find`, a recogniser that can find objects is also scored on that, at `min_score`.
        """
        photos = open_photos(labelled, "evaluate", **reading)
        threshold, every_image = threshold_of(min_score), photos.read_all()
        images = [image for image in every_image if image.segments]
        unseen = [image for image in every_image if not self.was_taught(image)]
        fresh = [image for image in unseen if image.segments]
        log_report(photos)
        if not fresh:
            raise UserError(
                f"All {len(images)} labelled photos were taught, so they would tell nothing. Give "
                "others, or see `adefs show` for how the examples fare when each is left out."
            )
        answers = self.predict_images(with_progress(fresh, len(fresh)), photos, 1, unknown_below)
        evaluation = compare(
            ((image, own) for image, _, own in answers),
            self.labels,
            unknown_below=unknown_below,
            taught_photos=len(images) - len(fresh),
            left_out=photos.left_out.counts,
        )
        scenes = [image for image in unseen if not image.is_whole]
        if find and self.can_find and scenes:
            generator = self.proposal_generator()
            found = self.find_in_images(with_progress(scenes, len(scenes)), photos, generator, 0)
            pairs = ((image, finds.segments) for image, finds in found)
            evaluation = replace(evaluation, finding=score_finds(pairs, self.labels, threshold))
        photos.check()
        return evaluation

    def was_taught(self, image: LabelledImage) -> bool:
        """Whether this very file, under any name, gave an example."""
        return False

    def predict_images(
        self, images: Iterable[LabelledImage], photos: Photos, top_k: int, unknown_below: float
    ) -> Iterator[tuple[LabelledImage, Output, list[Prediction]]]:
        """Each image as soon as it is done, with the model's output and its boxes' predictions.

        `images` come from `photos`, which counts any that then fail to decode.
        """
        check_options(top_k, unknown_below)
        sources, labels = self.encoder.model.all_sources, self.labels
        described = self.encoder.describe(
            images, lambda fault: photos.left_out.add(DAMAGED, str(fault))
        )
        for image, output in described:
            instances, of_image, predictions = output["instances"], image_details(output), []
            familiarities = instances.get_fields().get("familiarity", torch.ones(len(instances)))
            for index, segment in enumerate(image.segments):
                row = instances.pred_probabilities[index].numpy(), float(familiarities[index])
                own = Prediction.of(image, segment, labels, *row, top_k, unknown_below)
                details = (
                    region_details(output, index, refines_boxes="box" in sources) if sources else {}
                )
                predictions.append(replace(own, details=details | of_image))
            yield image, output, predictions

    def export(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write ONNX that takes an image of any size and any number of boxes."""
        from adefs_d2.recogniser.onnx_export import write_onnx  # onnxscript is slow to import

        check_free(Path(path), overwrite)
        write_onnx(Path(path), self.encoder)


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
    if not (model.roi_heads.novel and model.roi_heads.novel.head.familiarity):
        logger.warning("%s keeps no examples: it never calls an object unknown.", path)
    return Predictor(Encoder(model, settings_of(cfg), CROP_BOX_GROWTH))
