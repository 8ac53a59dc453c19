"""The flags of `adefs build`, and which of them go together."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from adefs_d2.benchmark.splits import PAPER_BASE_MIN, PAPER_NOVEL_MIN
from adefs_d2.common.errors import UserError
from adefs_d2.sources import Source, SourceOptions


@dataclass(frozen=True)
class BuildOptions:
    """One field for each flag; None leaves the choice to the builder."""

    split: str | None = None  # "paper" or "counts"; None takes the dataset's usual one
    split_file: Path | None = None
    base_min: int | None = None
    novel_min: int | None = None
    novel_val: int | None = None
    seed: int = 0
    workers: int = field(default_factory=lambda: os.cpu_count() or 1)
    instances: bool = False
    attributes: Path | None = None
    senses: Path | None = None
    merge: Path | None = None
    skip_damaged: bool = False
    overwrite: bool = False
    source: SourceOptions = field(default_factory=SourceOptions)

    @property
    def thresholds(self) -> tuple[int, int]:
        """The least numbers of regions of a base class and of a novel class."""
        return self.base_min or PAPER_BASE_MIN, self.novel_min or PAPER_NOVEL_MIN

    @property
    def has_thresholds(self) -> bool:
        return self.base_min is not None or self.novel_min is not None

    def split_rule(self, source: Source) -> str:
        """One of "paper", "counts" and "file"."""
        has_paper = source.dataset == "ade" or (source.whole_images and source.dataset != "folders")
        usual = "paper" if has_paper and not self.has_thresholds else "counts"
        return "file" if self.split_file else self.split or usual

    def check(self, source: Source) -> None:
        """Refuse flags that contradict each other or would do nothing."""
        rule, (base_min, novel_min) = self.split_rule(source), self.thresholds
        if self.split_file and self.split:
            raise UserError("Give either --split or --split-file.")
        if self.has_thresholds and rule != "counts":
            raise UserError("--base-min and --novel-min go with --split counts.")
        if novel_min > base_min:
            raise UserError(f"--novel-min ({novel_min}) must not exceed --base-min ({base_min}).")
        names_novel_val = rule == "file" or (rule == "paper" and source.whole_images)
        if self.novel_val is not None and names_novel_val:
            raise UserError("--novel-val does not apply: this split names the novel-val classes.")
        if (not source.whole_images or source.dataset == "folders") and (
            self.source.box_crop or self.source.image_attributes
        ):
            raise UserError("--box-crop and --image-attributes are for CUB.")
        if self.source.images and source.dataset in ("ade", "generated"):
            raise UserError("--images does not apply: ADE20K's images lie with their labels.")
