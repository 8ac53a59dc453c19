"""Joins the scanned images, the split and the class labels into `annotations.json`'s content."""

from collections import Counter

from adefs_d2.benchmark.assemble import assemble, count_regions
from adefs_d2.benchmark.class_tables import attribute_vectors, shipped_column
from adefs_d2.benchmark.hierarchy import find_chains
from adefs_d2.benchmark.options import BuildOptions
from adefs_d2.benchmark.scan import Scan
from adefs_d2.benchmark.schema import FORMAT_VERSION, Category, Document, Info, Named
from adefs_d2.benchmark.user_tables import UserTables
from adefs_d2.sources import ClassInfo, Source
from adefs_d2.sources.records import Split


def make_document(
    source: Source,
    scan: Scan,
    classes: dict[int, ClassInfo],
    splits: dict[int, Split],
    stuff_ids: set[int],
    tables: UserTables,
    options: BuildOptions,
) -> Document:
    """The content of `annotations.json`, from the scanned images and their classes' splits."""

    def described(class_id: int) -> ClassInfo:
        # A partial copy of the 2021 release names only the classes that occur in it.
        return classes.get(class_id) or ClassInfo(class_id, f"#{class_id}")

    def named(class_ids: set[int]) -> list[Named]:
        return [Named(class_id, described(class_id).name) for class_id in sorted(class_ids)]

    kept = [described(class_id) for class_id in sorted(splits)]
    images, annotations = assemble(
        scan.images, splits, stuff_ids, seed=options.seed, hold_out=not source.whole_images
    )
    names, vectors = source.attribute_names, {item.id: item.attributes for item in kept}
    if tables.attributes or not names:
        known = [*classes.values(), *kept]
        names, from_table = attribute_vectors(
            tables.attributes
            or shipped_column("attributes.csv", "attributes", source.dataset, known)
        )
        vectors = dict(from_table)
        for image in images:
            image.attributes = None
    wants_chains = tables.senses or not source.whole_images
    chains = find_chains(kept, source.dataset, tables.senses) if wants_chains else {}
    rare: Counter[str] = Counter()
    if options.split_rule(source) == "counts":
        for class_id, count in count_regions(scan.images).most_common():
            if class_id not in splits and class_id not in stuff_ids:
                rare[described(class_id).name] += count
    return Document(
        info=_info(source, scan, options, dict(rare)),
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


def _info(source: Source, scan: Scan, options: BuildOptions, rare: dict[str, int]) -> Info:
    drawn = options.instances or source.dataset not in ("ade", "generated")
    return Info(
        format_version=FORMAT_VERSION,
        dataset=source.dataset,
        split_rule=options.split_rule(source),
        seed=options.seed,
        regions="images" if source.whole_images else "instances" if drawn else "components",
        box_crop=options.source.box_crop,
        skipped_images=sorted(scan.damaged),
        rare_classes=rare,
    )
