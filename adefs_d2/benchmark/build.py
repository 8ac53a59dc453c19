"""Builds a benchmark folder from a source."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from adefs_d2.benchmark.assemble import count_regions
from adefs_d2.benchmark.class_tables import stuff_class_ids
from adefs_d2.benchmark.document import make_document
from adefs_d2.benchmark.merging import merge_classes
from adefs_d2.benchmark.options import BuildOptions
from adefs_d2.benchmark.output import check_output, open_workspace
from adefs_d2.benchmark.scan import Scan, scan_source
from adefs_d2.benchmark.splits import published_split, split_by_counts
from adefs_d2.benchmark.summary import left_out_lines, summarise
from adefs_d2.benchmark.user_tables import check_table_syntax, read_user_tables
from adefs_d2.common.errors import UserError, some_of
from adefs_d2.sources import ClassInfo, Source, open_source
from adefs_d2.sources.records import Split

__all__ = ["BuildOptions", "build_benchmark"]


def build_benchmark(path: Path, output: Path, options: BuildOptions) -> str:
    """Write the folder `output`, and return an account of what was kept and what was skipped."""
    # All that can be refused without reading the images is, before anything is written.
    output = output.resolve()
    check_output(output, overwrite=options.overwrite)
    check_table_syntax(options)
    source = open_source(path, options.source)
    options.check(source)
    options = replace(options, attributes=options.attributes or source.attribute_table)
    can_check = source.classes and not options.merge
    tables = read_user_tables(options, source.classes) if can_check else None
    rule = options.split_rule(source)
    splits, object_ids = (
        published_split(source, options.novel_val, options.seed) if rule == "paper" else ({}, set())
    )
    tasks, count = source.tasks()

    with open_workspace(output, overwrite=options.overwrite) as workspace:
        scan = scan_source(
            source, tasks, count, workspace, instances=options.instances, workers=options.workers
        )
        _check_damage(scan, options.skip_damaged)
        classes = _all_classes(source, scan)
        merged = merge_classes(options.merge, classes, scan.images) if options.merge else {}
        source.notes += [f"Merged {old.name!r} into {new.name!r}." for old, new in merged.values()]
        tables = tables or read_user_tables(options, list(classes.values()))
        splits = {key: split for key, split in splits.items() if key not in merged}
        stuff_ids = stuff_class_ids(source.dataset, classes.values()) - object_ids
        counts = count_regions(scan.images)
        if rule == "counts":
            objects = {key: count for key, count in counts.items() if key not in stuff_ids}
            splits = split_by_counts(objects, *options.thresholds, options.novel_val, options.seed)
        elif rule == "file":
            splits = tables.splits
        _check_base(splits, counts, stuff_ids, left_out_lines(scan, source))
        stuff_ids -= set(splits)
        document = make_document(source, scan, classes, splits, stuff_ids, tables, options)
        workspace.publish(document, source.image_root)
    return summarise(document, scan, source, output)


def _check_damage(scan: Scan, skip_damaged: bool) -> None:
    if scan.damaged and not (skip_damaged and scan.images):
        listed = some_of(scan.damaged.values(), 200, "\n  ")
        skipping = ", or add --skip-damaged" if scan.images else ""
        raise UserError(
            f"{len(scan.damaged)} of {len(scan.damaged) + len(scan.images)} images cannot be "
            f"used:\n  {listed}\nRepair them and run again{skipping}."
        )


def _check_base(
    splits: dict[int, Split], counts: Counter[int], stuff_ids: set[int], left_out: list[str]
) -> None:
    if not any(split == "base" and counts[key] for key, split in splits.items()):
        largest = [count for key, count in counts.most_common() if key not in stuff_ids][:10]
        raise UserError(
            f"No base class has a region. The largest classes have {some_of(largest, 10) or 0} "
            "regions: choose --split counts with a --base-min that some reach."
            + "\n".join(["\nLeft out:", *left_out] if left_out else [])
        )


def _all_classes(source: Source, scan: Scan) -> dict[int, ClassInfo]:
    classes = {item.id: item for item in source.classes}
    for image in scan.images:
        for item in image.classes:
            if item.id not in classes or len(item.chain) > len(classes[item.id].chain):
                classes[item.id] = item
    return classes
