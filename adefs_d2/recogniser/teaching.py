"""The recogniser: taught from a few examples, saved, corrected, and taught more later."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from adefs_d2.common.errors import UserError
from adefs_d2.config import load_config, settings_of, with_settings
from adefs_d2.engine.checkpoints import read_checkpoint
from adefs_d2.engine.weights import load_model
from adefs_d2.modeling.encoders.siglip import SIGLIP_2, is_siglip
from adefs_d2.modeling.finding.proposals import SegmentProposals
from adefs_d2.modeling.query_head import NovelClasses, QueryHead
from adefs_d2.recogniser.editing import edit_examples
from adefs_d2.recogniser.encoder import Encoder
from adefs_d2.recogniser.examples import ExampleSet
from adefs_d2.recogniser.file import Content, on_device, read_recogniser, write_recogniser
from adefs_d2.recogniser.finder import FINDER, PREDICT_ONLY, Finder
from adefs_d2.recogniser.fitting import fit_head
from adefs_d2.recogniser.further_encoders import FurtherEncoders
from adefs_d2.recogniser.lessons import Lesson, read_lesson
from adefs_d2.recogniser.names import Descriptions, Names, read_descriptions
from adefs_d2.recogniser.outputs import check_free
from adefs_d2.recogniser.overview import LeaveOneOut, Overview, leave_one_out
from adefs_d2.recogniser.predictor import Predictor
from adefs_d2.recogniser.unrelated import unrelated_images
from adefs_d2.sources import LabelledImage
from adefs_d2.sources.photos import Inputs, PathLike

DEFAULT_CONFIG = "pretrained/dinov2_S_tight_boxes.yaml"


class Recogniser(Predictor):
    """Make one with `teach` or `load`. A mistake in the input raises `UserError`.

    `parts` holds the file's optional further models, by name.
    """

    def __init__(self, content: Content) -> None:
        super().__init__(content.encoder)
        self.unrelated, self.parts = content.unrelated, content.parts
        self._use(content.head, content.examples, content.names)

    @classmethod
    def teach(
        cls,
        examples: Inputs,
        *,
        shots: int | None = None,
        seed: int = 0,
        weights: PathLike | None = None,
        config: PathLike | None = None,
        preset: str | None = None,
        device: str | None = None,
        use_names: bool = False,
        descriptions: Descriptions | None = None,
        **reading: Any,
    ) -> Self:
        """Learn from a labelling tool's export, class folders, or {label: images}.

        Args:
            shots: use only this many examples of each class, drawn with `seed`.
            weights: a checkpoint of `adefs train`. Without it, the model is the pretrained trunk
                of `config`, by default DINOv2-S.
            preset: the networks for `find`: "default", "accurate", or "predict-only" for none.
                With `weights` or `config`, there are none unless it is given. Without them,
                "accurate" also gives the classifier SigLIP 2 as a second encoder.
            use_names: also use what the classes are called, as far as the examples bear it out.
            descriptions: texts in place of names, as the method `use_names` takes. They imply it.
            reading: `image_folder`, `skip_damaged` and `boxes_on`, as for `open_photos`.
        """
        lesson = read_lesson(examples, ExampleSet([], {}, []), shots, seed, **reading)
        described = read_descriptions(descriptions, [item.label for item in lesson.items])
        use_names, is_default = use_names or descriptions is not None, not (weights or config)
        preset = preset or ("default" if is_default else PREDICT_ONLY)
        with_siglip = use_names or (is_default and preset == "accurate")
        encoder = load_encoder(weights, config, device, with_siglip=with_siglip)
        finder = None if preset == PREDICT_ONLY else Finder.download(preset, encoder)
        tensors, parts, names = encoder.embed(lesson.images), {}, None
        if finder:
            tensors |= finder.describe(lesson.images, lesson.items, known=None)
            parts[FINDER] = finder.part
        taught = ExampleSet.of(lesson.items, tensors, lesson.classes)
        if use_names:
            names = _no_names_yet(encoder).revised(taught.labels, None, described)
        unrelated = mean_of_unrelated(encoder)
        head = fit_head(taught, unrelated, names.vectors if names else None)
        return cls(Content(encoder, head, taught, unrelated, parts, names))

    @classmethod
    def load(cls, path: PathLike, *, device: str | None = None) -> Self:
        """Open a file that `save` or `adefs teach` wrote. Nothing is downloaded."""
        return cls(read_recogniser(Path(path), device))

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write one safetensors file, atomically."""
        check_free(Path(path), overwrite)
        content = Content(
            self.encoder, self.head, self.examples, self.unrelated, self.parts, self.names
        )
        write_recogniser(Path(path), content)

    def add(
        self, examples: Inputs, *, shots: int | None = None, seed: int = 0, **reading: Any
    ) -> int:
        """Learn more classes or examples, given as to `teach`. Returns how many were new.

        A box or image that was taught under another class gets the new label.
        """
        lesson = read_lesson(examples, self.examples, shots, seed, **reading)
        taught = self.examples.only(lesson.kept)
        if lesson.items:
            taught = taught.extended(lesson.items, self._tensors_of(lesson, taught))
        if lesson.items or lesson.corrections:
            self._refit(taught)
        return len(lesson.items)

    def use_names(self, descriptions: Descriptions | None = None) -> None:
        """Use the classes' names from now on. It needs the SigLIP vectors of the examples.

        Args:
            descriptions: {name: text}, or a CSV file with the columns `name` and `description`.
                The text stands in for the name, unless it is empty. A name that is not yet a
                class becomes one without examples.
        """
        names = self.names or _no_names_yet(self.encoder)
        names = names.revised(
            self.examples.labels, None, read_descriptions(descriptions, self.labels)
        )
        self._use(fit_head(self.examples, self.unrelated, names.vectors), self.examples, names)

    def edit(
        self,
        *,
        remove: Iterable[str] = (),
        relabel: Mapping[str, str] | None = None,
        rename: Mapping[str, str] | None = None,
        merge: Mapping[str, str] | None = None,
        remove_classes: Iterable[str] = (),
    ) -> list[str]:
        """Make all of these changes or, on a mistake, none. Returns a line for each.

        An example is named by its id, or by a name or file name that only it has. Names are those
        from before the call.

        Args:
            remove: examples.
            relabel: {example: class}, which may be a new one.
            rename: {class: new name}.
            merge: {class: the class that it joins}.
        """
        edited, fates, changes = edit_examples(
            self.examples,
            self.untaught,
            remove=[remove] if isinstance(remove, str) else remove,
            relabel=relabel or {},
            rename=rename or {},
            merge=merge or {},
            remove_classes=[remove_classes] if isinstance(remove_classes, str) else remove_classes,
        )
        if changes:
            self._refit(edited, fates)
        return changes

    def leave_one_out(self) -> LeaveOneOut:
        """Label each example with a classifier that was fitted without it and its near copies."""
        return leave_one_out(
            self.examples, self.unrelated, self._mix, self.names.vectors if self.names else None
        )

    def show(self) -> Overview:
        """The classes, the examples, and those that look mislabelled. It prints as a table."""
        further, names, trust = self.encoder.further, self.names, {}
        if (prior := self.head.prior) is not None:
            trust = dict(zip(self.examples.labels, prior.trust.tolist(), strict=True))
        encoders = [item.name for item in further.facts] if further else []
        return Overview(self.examples, self.leave_one_out(), self._mix, encoders, names, trust)

    @property
    def untaught(self) -> list[str]:
        """The classes that have a name and no example. They are the last of `labels`."""
        return self.labels[len(self.examples.labels) :]

    def was_taught(self, image: LabelledImage) -> bool:
        return bool(self.examples.taught_from(image, image.checksum()))

    @property
    def _mix(self) -> str:
        return self.head.mix or "pooled"

    @property
    def can_find(self) -> bool:
        """Whether it was taught with the networks that `find` needs."""
        return FINDER in self.parts

    def proposal_generator(self) -> SegmentProposals:
        if not self.can_find:
            raise UserError(
                "This recogniser can only predict: it is from an earlier version, or was taught "
                "without the networks that find objects. Teach it again, with --preset default."
            )
        self.encoder.prepare()
        return self._finder.generator(self.examples, has_untaught=bool(self.untaught))

    @cached_property
    def _finder(self) -> Finder:
        return Finder(self.parts[FINDER], self.encoder)

    def _tensors_of(self, lesson: Lesson, known: ExampleSet) -> dict[str, Tensor]:
        """All that is kept for each of the new examples."""
        tensors = self.encoder.embed(lesson.images)
        if self.can_find:
            tensors |= self._finder.describe(lesson.images, lesson.items, known)
        return tensors

    def _refit(self, examples: ExampleSet, fates: Mapping[str, str | None] | None = None) -> None:
        """Every change of the examples ends here. `fates` are the classes' new names, if any."""
        if fates is None:
            staying = {*examples.labels, *self.untaught}
            fates = {label: label for label in self.labels if label in staying}
        names = self.names and self.names.revised(examples.labels, fates)
        self.unrelated = self.unrelated or mean_of_unrelated(self.encoder)
        self._use(
            fit_head(examples, self.unrelated, names.vectors if names else None), examples, names
        )

    def _use(self, head: QueryHead, examples: ExampleSet, names: Names | None) -> None:
        self.head, self.examples, self.names = head, examples, names
        self.encoder.model.roi_heads.novel = NovelClasses((names or examples).labels, head)


def _no_names_yet(encoder: Encoder) -> Names:
    if not (encoder.further and encoder.further.siglip):
        raise UserError(
            "This recogniser has no SigLIP vectors of its examples, which names need. Teach it "
            "anew with --use-names."
        )
    return Names(encoder.further.siglip.name)


def mean_of_unrelated(encoder: Encoder) -> dict[str, Tensor]:
    """For each of the encoder's vectors, its mean direction on pictures of nothing."""
    vectors = encoder.embed(unrelated_images())
    vectors.pop("encoded", None)  # familiarity does not use the further encoders
    return {name: F.normalize(rows, dim=1).mean(dim=0) for name, rows in vectors.items()}


def load_encoder(
    weights: PathLike | None,
    config: PathLike | None,
    device: str | None = None,
    *,
    with_siglip: bool = False,
) -> Encoder:
    """The model of a checkpoint or a config, with its MODEL.ENCODERS, and SigLIP if asked for."""
    if weights and config:
        raise UserError(f"{weights} carries its own config. Give --weights or --config-file.")
    checkpoint = read_checkpoint(Path(weights)) if weights else None
    cfg = (
        checkpoint.config(on_device(device))
        if checkpoint
        else load_config(Path(config or DEFAULT_CONFIG), ["MODEL.DEVICE", device or ""])
    )
    further = list(cfg.MODEL.ENCODERS)
    if with_siglip and not any(map(is_siglip, further)):
        further.append(SIGLIP_2)
    if further and cfg.INPUT.VIEW != "region":
        raise UserError(
            f"Names need a model with INPUT.VIEW region, which {weights or config} is not."
        )
    with torch.random.fork_rng([]):  # building a model seeds the caller's generator
        cfg, model, _ = load_model(with_settings(cfg, {"SUPERVISION.SOURCES": ()}), checkpoint)
    return Encoder(
        model, settings_of(cfg), further=FurtherEncoders.download(further) if further else None
    )
