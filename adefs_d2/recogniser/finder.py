"""The part of a recogniser that finds objects: two networks, and what they saw in each example."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Self

import torch
from pycocotools import mask as coco_mask
from torch import Tensor

from adefs_d2.common.errors import UserError, some_of
from adefs_d2.data.views import corners
from adefs_d2.engine.weights import load_exactly
from adefs_d2.modeling.finding.classes import TaughtClasses
from adefs_d2.modeling.finding.encoders import Encoders
from adefs_d2.modeling.finding.exemplars import Exemplars, describe_close_up, describe_examples
from adefs_d2.modeling.finding.guided import GuidedProposals
from adefs_d2.modeling.finding.photo import Photo
from adefs_d2.modeling.finding.presets import build_encoders, generic_cells, preset_named
from adefs_d2.modeling.finding.scorers import shipped_scorers
from adefs_d2.modeling.finding.untaught import GuidedAndUnguidedProposals
from adefs_d2.recogniser.encoder import Encoder
from adefs_d2.recogniser.examples import Example, ExampleSet
from adefs_d2.recogniser.file import Part
from adefs_d2.recogniser.progress import with_progress
from adefs_d2.sources import LabelledImage, Segment

FINDER, PREDICT_ONLY = "finder", "predict-only"  # the part's name, and the preset without it
IS_USED = f"{FINDER}.is_used"
MAX_PER_CLASS = 30  # examples. Each costs seconds, and further ones still serve the classifier.
DAMAGED = "The recogniser is damaged: what it keeps for `find` is not whole. Teach it again."


class Finder:
    """Builds its networks from `part` on first use, so `predict` never pays for them."""

    def __init__(self, part: Part, encoder: Encoder) -> None:
        self.part, self.encoder = part, encoder
        self.preset = preset_named(str(part.settings.get("preset")))

    @classmethod
    def download(cls, preset: str, encoder: Encoder) -> Self:
        """With pretrained weights, which the file keeps in fp16."""
        try:
            weights = build_encoders(preset_named(preset), download=True).state_dict()
        except UserError as error:
            raise UserError(
                f"{error} To do without `find`, use --preset {PREDICT_ONLY}."
            ) from error
        tensors = {name: tensor.half() for name, tensor in weights.items()}
        return cls(Part({"preset": preset}, tensors), encoder)

    @cached_property
    def encoders(self) -> Encoders:
        encoders = build_encoders(self.preset, download=False)
        load_exactly(encoders, self.part.tensors, Path("The recogniser"), assign=True)
        if not all(weight.abs().max().isfinite() for weight in encoders.parameters()):
            raise UserError(DAMAGED)
        return encoders.placed_on(self.encoder.model.device)

    @torch.no_grad()
    def describe(
        self, images: Sequence[LabelledImage], items: Sequence[Example], known: ExampleSet | None
    ) -> dict[str, Tensor]:
        """The tensors to keep for `items`, which are the images' segments in order."""
        counts = Counter[str]()
        if known:
            counts.update(_used_labels(known))
        labels, parts, is_used = (item.label for item in items), [], []
        for image in with_progress(images, len(images)):
            used = []
            for segment, label in zip(image.segments, labels, strict=False):
                counts[label] += 1
                is_used.append(counts[label] <= MAX_PER_CLASS)
                used += [segment] * is_used[-1]
            if used:
                parts.append(self._exemplars(image, used))
        rows = vars(Exemplars.blank(len(items), self._generic.shape[1]))
        for name, values in vars(Exemplars.cat(parts)).items() if parts else ():
            rows[name][torch.tensor(is_used)] = values
        return {f"{FINDER}.{n}": values for n, values in rows.items()} | {
            IS_USED: torch.tensor(is_used)
        }

    def generator(self, examples: ExampleSet, *, has_untaught: bool = False) -> GuidedProposals:
        """For the classes that `examples` now have, and perhaps others that have only a name."""
        blank = vars(Exemplars.blank(len(examples.items), self._generic.shape[1]))
        for name, like in (blank | {"is_used": blank["in_scene"]}).items():
            stored = examples.tensors.get(f"{FINDER}.{name}")
            if stored is None or (stored.shape, stored.dtype) != (like.shape, like.dtype):
                raise UserError(DAMAGED)
        if lacking := sorted(set(examples.labels) - set(_used_labels(examples))):
            raise UserError(
                f"`find` learns from the first {MAX_PER_CLASS} examples of a class, and edits have "
                f"left none of those in {some_of(lacking)}. Add one with `adefs teach --add-to`."
            )
        is_used = examples.tensors[IS_USED]
        rows = Exemplars(*(examples.tensors[f"{FINDER}.{f.name}"] for f in fields(Exemplars)))
        classes = TaughtClasses(rows[is_used], examples.classes[is_used], self._generic)
        growth = self.encoder.box_growth
        kind = GuidedAndUnguidedProposals if has_untaught else GuidedProposals
        return kind(self.encoders, self.preset, growth, classes, shipped_scorers(self.preset.trunk))

    @cached_property
    def _generic(self) -> Tensor:
        return generic_cells(self.preset)

    def _exemplars(self, image: LabelledImage, segments: Sequence[Segment]) -> Exemplars:
        if image.is_whole:
            return Exemplars.cat(
                [describe_close_up(self.encoders, photo_of(image))] * len(segments)
            )
        size = [image.height, image.width]

        def mask_of(row: int) -> Tensor | None:
            text = segments[row].mask
            return (
                torch.from_numpy(coco_mask.decode({"size": size, "counts": text})) if text else None
            )

        return describe_examples(self.encoders, photo_of(image), corners_of(segments), mask_of)


def photo_of(image: LabelledImage) -> Photo:
    return Photo((image.height, image.width), image.read)


def corners_of(segments: Sequence[Segment]) -> Tensor:
    """(N, 4) boxes as they were drawn, before any rounding."""
    return corners(torch.tensor([s.exact_box or s.box for s in segments]).float().view(-1, 4))


def _used_labels(examples: ExampleSet) -> list[str]:
    pairs = zip(examples.items, examples.tensors[IS_USED].tolist(), strict=True)
    return [item.label for item, is_used in pairs if is_used]
