"""The builder's account of what it kept and what it skipped."""

from collections import Counter
from pathlib import Path

from adefs_d2.benchmark.assemble import count_regions
from adefs_d2.benchmark.scan import Scan
from adefs_d2.benchmark.schema import Annotation, Document, Image
from adefs_d2.benchmark.splits import SPLITS
from adefs_d2.common.errors import some_of
from adefs_d2.sources import Source
from adefs_d2.sources.left_out import LeftOut


def summarise(
    document: Document[Image, Annotation], scan: Scan, source: Source, output: Path
) -> str:
    """What `adefs build` prints: what it kept, and what it skipped and why."""
    generated = " (generated scenes)" if document.info.dataset == "generated" else ""
    lines = [f"Built {output} from {len(document.images):,} images{generated}.", *source.notes]
    if scan.resumed:
        lines.append(f"Resumed: {scan.resumed:,} images were already read.")
    skipped = [*_skipped(document, scan), *left_out_lines(scan, source)]
    return "\n".join([*lines, "Kept:", *_kept(document), "Skipped:", *skipped])


def left_out_lines(scan: Scan, source: Source) -> list[str]:
    """The files and boxes that reading left out, counted by reason."""
    left_out = LeftOut()
    left_out.merge(source.left_out)
    left_out.add_all(pair for image in scan.images for pair in image.left_out)
    left_out.add_all(("files that repeat another image", twin) for twin in scan.twins)
    return left_out.lines()


def _kept(document: Document[Image, Annotation]) -> list[str]:
    counts = Counter(annotation.category_id for annotation in document.annotations)
    lines = []
    for split in SPLITS:
        sizes = [counts[item.id] for item in document.categories if item.split == split]
        line = f"  {split:<11}{len(sizes):>5} classes {sum(sizes):>9,} regions"
        if split == "base":
            validating = sum(item.subset == "val" for item in document.annotations)
            line += f" ({sum(sizes) - validating:,} train, {validating:,} val)"
        if 0 in sizes:
            line += f"; {sizes.count(0)} of the classes have none in this copy"
        lines.append(line)
    masks = sum(bool(annotation.segmentation) for annotation in document.annotations)
    scenes = {image.scene for image in document.images} - {""}
    lines.append(
        f"  labels: {masks:,} masks, {len(document.stuff_categories)} stuff classes, "
        f"{len(document.part_categories)} parts, {len(scenes)} scenes, "
        f"{len(document.attribute_names)} attributes"
    )
    present = [item for item in document.categories if counts[item.id]]
    lacking = {}
    if document.info.regions != "images" or any(item.wordnet for item in present):
        lacking["a WordNet chain (see --senses)"] = [i.name for i in present if not i.wordnet]
    if all(image.attributes is None for image in document.images):
        lacking["attributes (see --attributes)"] = [i.name for i in present if not i.attributes]
    return lines + [
        f"  {len(names)} classes without {what}: {some_of(names, 12, '; ')}"
        for what, names in lacking.items()
        if names
    ]


def _skipped(document: Document[Image, Annotation], scan: Scan) -> list[str]:
    counts = count_regions(scan.images)
    stuff = {item.id for item in document.stuff_categories}
    others = set(counts) - stuff - {item.id for item in document.categories}
    why = "too rare" if document.info.split_rule == "counts" else "not in the split"
    if rare := document.info.rare_classes:
        why += f" ({some_of(rare, 6, '; ')})"
    ignored = sum(image.ignore is not None for image in document.images)
    return [
        f"  {sum(counts[key] for key in others):,} regions of {len(others)} classes: {why}",
        f"  {sum(counts[key] for key in stuff):,} regions: stuff, kept as pixel labels only",
        f"  pixels in {ignored:,} images: crowds, or pieces too small or thin to be regions",
        f"  {len(scan.damaged)} images: damaged",
        *(f"    {reason}" for reason in scan.damaged.values()),
    ]
