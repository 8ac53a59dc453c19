"""Builds a benchmark folder from a source."""

import os
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from adefs_d2.benchmark import splits as split_rules
from adefs_d2.benchmark.assemble import assemble, count_regions
from adefs_d2.benchmark.class_tables import attribute_vectors, stuff_class_ids
from adefs_d2.benchmark.hierarchy import find_chains
from adefs_d2.benchmark.scan import EMBEDDED_IMAGES, Scan, scan_source
from adefs_d2.benchmark.schema import (
    ANNOTATIONS_FILE,
    FORMAT_VERSION,
    IMAGE_ROOT_FILE,
    Category,
    Document,
    Info,
    Named,
)
from adefs_d2.benchmark.summary import summarise
from adefs_d2.common.errors import UserError, some_of
from adefs_d2.common.files import exclusive, write_bytes, write_json
from adefs_d2.sources import ClassInfo, Source, SourceOptions, open_source
from adefs_d2.sources.records import Split


@dataclass(frozen=True)
class BuildOptions:
    """The flags of `adefs build`."""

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
    skip_damaged: bool = False
    overwrite: bool = False
    source: SourceOptions = field(default_factory=SourceOptions)


def build_benchmark(path: Path, output: Path, options: BuildOptions) -> str:
    """Write the folder `output`, and return an account of what was kept and what was skipped."""
    output = output.resolve()
    _check_output(output, options.overwrite)
    source = open_source(path, options.source)
    rule = _split_rule(source, options)
    # Everything that can be refused without reading the images is, before the long part.
    fixed_split, object_ids = _fixed_split(source, rule, options)
    for table in filter(None, (options.attributes, options.senses, options.split_file)):
        if not table.is_file():
            raise UserError(f"{table} does not exist.")

    with _workspace(output) as workspace:
        scan = scan_source(source, workspace, instances=options.instances, workers=options.workers)
        if scan.damaged and not (options.skip_damaged and scan.images):
            listed = some_of(scan.damaged.values(), 200, "\n  ")
            raise UserError(
                f"{len(scan.damaged)} of {len(scan.damaged) + len(scan.images)} images cannot be "
                f"used:\n  {listed}\nRepair them and run again, or add --skip-damaged."
            )
        classes = _all_classes(source, scan)
        stuff_ids = stuff_class_ids(source.dataset, classes.values()) - object_ids
        counts = count_regions(scan.images)
        splits = fixed_split or _chosen_split(counts, stuff_ids, classes, options)
        _check_split(splits, counts, stuff_ids)
        document = _document(source, scan, classes, splits, stuff_ids - set(splits), rule, options)
        _publish(document, source, workspace, output)
    return summarise(document, scan, source.notes, output)


def _check_output(output: Path, overwrite: bool) -> None:
    if (output / ANNOTATIONS_FILE).exists() and (output / IMAGE_ROOT_FILE).exists():
        if not overwrite:
            raise UserError(f"{output} already holds a benchmark. Add --overwrite to replace it.")
    elif output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise UserError(f"{output} exists and is not a benchmark. Choose another --output.")


def _split_rule(source: Source, options: BuildOptions) -> str:
    has_thresholds = options.base_min is not None or options.novel_min is not None
    has_paper = source.dataset == "ade" or source.whole_images
    usual = "paper" if has_paper and not has_thresholds else "counts"
    rule = "file" if options.split_file else options.split or usual
    if options.split_file and options.split:
        raise UserError("Give either --split or --split-file.")
    if has_thresholds and rule != "counts":
        raise UserError("--base-min and --novel-min go with --split counts.")
    if options.novel_val is not None and (
        rule == "file" or (rule == "paper" and source.whole_images)
    ):
        raise UserError(
            "--novel-val does not apply: this split already names the novel-val classes."
        )
    if not source.whole_images and (options.source.box_crop or options.source.image_attributes):
        raise UserError("--box-crop and --image-attributes are for CUB.")
    return rule


def _fixed_split(source: Source, rule: str, options: BuildOptions) -> tuple[dict, set[int]]:
    """A published split, which does not depend on this copy, and the ids it counts as objects."""
    if rule != "paper":
        return {}, set()
    if source.dataset != "ade":
        return source.published_split(), set()
    counts, object_ids = split_rules.read_paper_classes(options.source.paper_files)
    thresholds = split_rules.PAPER_BASE_MIN, split_rules.PAPER_NOVEL_MIN
    splits = split_rules.split_by_counts(counts, *thresholds, options.novel_val, options.seed)
    return splits, object_ids


def _chosen_split(
    counts: Counter[int], stuff_ids: set[int], classes: dict[int, ClassInfo], options: BuildOptions
) -> dict[int, Split]:
    if options.split_file:
        return split_rules.split_from_file(options.split_file, classes.values())
    base_min = options.base_min or split_rules.PAPER_BASE_MIN
    novel_min = options.novel_min or split_rules.PAPER_NOVEL_MIN
    if novel_min > base_min:
        raise UserError(f"--novel-min ({novel_min}) must not exceed --base-min ({base_min}).")
    objects = {key: count for key, count in counts.items() if key not in stuff_ids}
    return split_rules.split_by_counts(
        objects, base_min, novel_min, options.novel_val, options.seed
    )


def _check_split(splits: dict[int, Split], counts: Counter[int], stuff_ids: set[int]) -> None:
    if not any(split == "base" and counts[key] for key, split in splits.items()):
        largest = [count for key, count in counts.most_common() if key not in stuff_ids][:10]
        raise UserError(
            f"No base class has a region. The largest classes have {some_of(largest, 10) or 0} "
            "regions: choose --split counts with a --base-min that some reach."
        )


def _all_classes(source: Source, scan: Scan) -> dict[int, ClassInfo]:
    classes = {item.id: item for item in source.classes}
    for image in scan.images:
        for item in image.classes:
            if item.id not in classes or (item.chain and not classes[item.id].chain):
                classes[item.id] = item
    return classes


def _document(
    source: Source,
    scan: Scan,
    classes: dict[int, ClassInfo],
    splits: dict[int, Split],
    stuff_ids: set[int],
    rule: str,
    options: BuildOptions,
) -> Document:
    def described(class_id: int) -> ClassInfo:
        # A partial copy of the 2021 release names only the classes that occur in it.
        return classes.get(class_id) or ClassInfo(class_id, f"#{class_id}")

    def named(class_ids: set[int]) -> list[Named]:
        return [Named(class_id, described(class_id).name) for class_id in sorted(class_ids)]

    kept = [described(class_id) for class_id in sorted(splits)]
    known = list((classes | {item.id: item for item in kept}).values())
    table = options.attributes
    if table is None and source.dataset == "generated":
        table = source.root / "attributes.csv"
    names, vectors = source.attribute_names, {item.id: item.attributes for item in kept}
    if table or not names:
        names, from_table = attribute_vectors(table, source.dataset, known)
        vectors = dict(from_table)
        for image in scan.images:
            image.attributes = None
    wants_chains = options.senses or not source.whole_images
    chains = find_chains(kept, known, source.dataset, options.senses) if wants_chains else {}
    images, annotations = assemble(
        scan.images, splits, stuff_ids, seed=options.seed, hold_out=not source.whole_images
    )
    drawn = options.instances or source.dataset not in ("ade", "generated")
    return Document(
        info=Info(
            FORMAT_VERSION,
            source.dataset,
            rule,
            options.seed,
            "images" if source.whole_images else "instances" if drawn else "components",
            options.source.box_crop,
            sorted(scan.damaged),
        ),
        categories=[
            Category(
                item.id, item.name, splits[item.id], chains.get(item.id, []), vectors.get(item.id)
            )
            for item in kept
        ],
        stuff_categories=named({stuff.category_id for image in images for stuff in image.stuff}),
        part_categories=named({part for item in annotations for part in item.parts}),
        attribute_names=names,
        images=images,
        annotations=annotations,
    )


@contextmanager
def _workspace(output: Path) -> Iterator[Path]:
    """A hidden folder beside the output. After a failure it stays, for the next run to resume."""
    workspace = output.with_name(f".{output.name}.building")
    with exclusive(workspace):
        yield workspace
        shutil.rmtree(workspace)


def _publish(document: Document, source: Source, workspace: Path, output: Path) -> None:
    """A new folder appears whole. In an old one, the annotations change in one step."""
    replacing = (output / ANNOTATIONS_FILE).exists()
    folder = output if replacing else workspace / "benchmark"
    image_root = source.image_root or output / EMBEDDED_IMAGES
    if source.image_root is None:
        (folder / EMBEDDED_IMAGES).mkdir(parents=True, exist_ok=True)
        for image in document.images:
            if not (link := folder / EMBEDDED_IMAGES / image.file_name).exists():
                link.hardlink_to(workspace / EMBEDDED_IMAGES / image.file_name)
    roots = [os.path.relpath(image_root, output)] + [str(image_root)] * bool(source.image_root)
    if replacing:
        # Until the annotations change, the old images must be found too.
        old_roots = msgspec.json.decode((output / IMAGE_ROOT_FILE).read_bytes())["image_roots"]
        write_json(folder / IMAGE_ROOT_FILE, {"image_roots": [*old_roots, *roots]})
    write_bytes(folder / ANNOTATIONS_FILE, msgspec.json.encode(document))
    write_json(folder / IMAGE_ROOT_FILE, {"image_roots": roots})
    if not replacing:
        folder.replace(output)
