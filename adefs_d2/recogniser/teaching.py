"""The recogniser: taught from a few examples, saved, and taught more later."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import torch

from adefs_d2.common.errors import UserError
from adefs_d2.common.files import sha256
from adefs_d2.config import load_config, settings_of, with_settings
from adefs_d2.engine.checkpoints import read_checkpoint
from adefs_d2.engine.weights import load_model
from adefs_d2.modeling.query_head import NovelClasses, QueryHead
from adefs_d2.recogniser.encoder import Encoder
from adefs_d2.recogniser.examples import Example, ExampleSet, check_limit, check_two_classes
from adefs_d2.recogniser.file import on_device, read_recogniser, write_recogniser
from adefs_d2.recogniser.fitting import fit_head, left_out_guesses
from adefs_d2.recogniser.inputs import Examples, PathLike, Photo, check_photos, list_examples
from adefs_d2.recogniser.predictor import Predictor, check_free

logger = logging.getLogger(__name__)
DEFAULT_CONFIG = "pretrained/dinov2_S_boxes_only.yaml"


@dataclass(frozen=True)
class LeaveOneOut:
    """How the examples fare when each is left out. A class's only example cannot be."""

    tested: int
    mistakes: list[tuple[Example, str]]  # with the label that each was given

    @property
    def accuracy(self) -> float | None:
        return 1 - len(self.mistakes) / self.tested if self.tested else None


class Recogniser(Predictor):
    """Make one with `teach` or `load`. A mistake in the input raises `UserError`."""

    def __init__(self, encoder: Encoder, head: QueryHead, examples: ExampleSet) -> None:
        super().__init__(encoder)
        self._learn(head, examples)

    def _learn(self, head: QueryHead, examples: ExampleSet) -> None:
        self.head, self.examples = head, examples
        self.encoder.model.roi_heads.novel = NovelClasses(list(examples.counts), head)

    @classmethod
    def teach(
        cls,
        examples: Examples,
        *,
        weights: PathLike | None = None,
        config: PathLike | None = None,
        device: str | None = None,
        image_folder: PathLike | None = None,
        skip_damaged: bool = False,
    ) -> Self:
        """From a folder with a subfolder for each class, a COCO JSON file, or {label: images}.

        The model is a checkpoint of `adefs train` (`weights`), or else the pretrained trunk of
        `config`, by default DINOv2-S.
        """
        photos, items = _new_examples(examples, image_folder, skip_damaged, known=[])
        check_two_classes([item.label for item in items])
        encoder = load_encoder(weights, config, device)
        pooled, summaries = map(torch.cat, zip(*encoder.embed(photos), strict=True))
        taught = ExampleSet(items, pooled, summaries)
        return cls(encoder, fit_head(taught), taught)

    @classmethod
    def load(cls, path: PathLike, *, device: str | None = None) -> Self:
        return cls(*read_recogniser(Path(path), device))

    def add(
        self,
        examples: Examples,
        *,
        image_folder: PathLike | None = None,
        skip_damaged: bool = False,
    ) -> int:
        """Learn more classes or examples, and return how many examples were new."""
        old = self.examples
        photos, items = _new_examples(examples, image_folder, skip_damaged, old.items)
        batches = [(old.pooled, old.summaries), *self.encoder.embed(photos)]
        pooled, summaries = map(torch.cat, zip(*batches, strict=True))
        taught = ExampleSet(old.items + items, pooled, summaries)
        self._learn(fit_head(taught), taught)
        return len(items)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        check_free(Path(path), overwrite)
        write_recogniser(Path(path), self.encoder, self.head, self.examples)

    def leave_one_out(self) -> LeaveOneOut:
        guesses = left_out_guesses(self.examples, self.head.mix or "pooled").tolist()
        tested = [
            (item, self.labels[guess])
            for item, guess in zip(self.examples.items, guesses, strict=True)
            if guess >= 0
        ]
        return LeaveOneOut(len(tested), [pair for pair in tested if pair[0].label != pair[1]])


def load_encoder(
    weights: PathLike | None, config: PathLike | None, device: str | None = None
) -> Encoder:
    if weights and config:
        raise UserError(f"{weights} carries its own config. Give --weights or --config-file.")
    checkpoint = read_checkpoint(Path(weights)) if weights else None
    cfg = (
        checkpoint.config(on_device(device))
        if checkpoint
        else load_config(Path(config or DEFAULT_CONFIG), ["MODEL.DEVICE", device or ""])
    )
    with torch.random.fork_rng([]):  # building a model seeds the caller's generator
        cfg, model, _ = load_model(with_settings(cfg, {"SUPERVISION.SOURCES": ()}), checkpoint)
    return Encoder(model, settings_of(cfg))


def _new_examples(
    examples: Examples, image_folder: PathLike | None, skip_damaged: bool, known: Sequence[Example]
) -> tuple[list[Photo], list[Example]]:
    """A repeated example counts once: its twin would give it away when it is left out."""
    listed = list_examples(examples, image_folder)
    check_limit(sum(len(photo.labels) for photo in listed))
    keys, photos, items = {item.key for item in known}, [], []
    checked = check_photos(listed, skip_damaged)
    for photo in checked:
        checksum, is_whole, boxes = photo.checksum(), photo.annotations is None, []
        for box, label in zip(photo.boxes, photo.labels, strict=True):
            key = sha256(f"{checksum} {box} {label}".encode())[:16]
            if key not in keys:
                keys.add(key)
                boxes.append(box)
                name = Path(photo.name).name + ("" if is_whole else f" {list(box)}")
                items.append(Example(label, name, key, is_whole))
        if boxes:
            photos.append(replace(photo, boxes=boxes))
    check_limit(len(known) + len(items))
    if repeats := sum(len(photo.boxes) for photo in checked) - len(items):
        logger.warning("Examples that repeat earlier ones, and count once: %d", repeats)
    return photos, items
