"""Turns scanned images and a class split into the benchmark's images and annotations."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from adefs_d2.benchmark.regions import assign_parts, draw_crop_box
from adefs_d2.benchmark.schema import Annotation, Image, Mask, Stuff
from adefs_d2.benchmark.splits import choose_training_regions
from adefs_d2.common.masks import box_mask, union
from adefs_d2.common.seeds import generator
from adefs_d2.sources.records import LabelledImage, Segment, Split


def count_regions(images: list[LabelledImage]) -> Counter[int]:
    """The number of regions of each class id."""
    return Counter(item.class_id for image in images for item in image.segments if item.is_region)


def assemble(
    images: list[LabelledImage],
    splits: Mapping[int, Split],
    stuff_ids: set[int],
    *,
    seed: int,
    hold_out: bool,
) -> tuple[list[Image], list[Annotation]]:
    """`hold_out` keeps a sixth of each base class for validation."""
    is_training = {
        class_id: iter(choose_training_regions(count, class_id, seed).tolist())
        for class_id, count in count_regions(images).items()
        if splits.get(class_id) == "base"
    }
    entries: list[Image] = []
    annotations: list[Annotation] = []
    for image_id, image in enumerate(images, start=1):
        entries.append(_image_entry(image_id, image, stuff_ids))
        size, rng = (image.height, image.width), generator(seed, "crop boxes", image.file_name)
        regions = [segment for segment in image.segments if segment.is_region]
        for region, parts in zip(regions, assign_parts(regions, image.parts), strict=True):
            # Drawn for every region, so that a crop box does not depend on the class split.
            crop_box = region.crop_box or draw_crop_box(region.box, *size, rng)
            if region.class_id not in splits:
                continue
            annotation = Annotation(
                id=len(annotations) + 1,
                image_id=image_id,
                category_id=region.class_id,
                bbox=region.box,
                crop_box=crop_box,
                area=region.area,
                iscrowd=0,
                segmentation=Mask(size, region.mask) if region.mask else (),
                parts=parts,
            )
            if region.class_id in is_training:
                trains = next(is_training[region.class_id]) or not hold_out
                annotation.subset = "train" if trains else "val"
            annotations.append(annotation)
    return entries, annotations


def _image_entry(image_id: int, image: LabelledImage, stuff_ids: set[int]) -> Image:
    size = (image.height, image.width)
    stuff, ignored = defaultdict(list), []
    for segment in image.segments:
        if segment.class_id in stuff_ids:
            stuff[segment.class_id].append(segment)
        elif not segment.is_region:
            ignored.append(segment)

    def merged(segments: list[Segment]) -> Mask:
        return Mask(
            size, union([item.mask or box_mask(item.box, *size) for item in segments], *size)
        )

    return Image(
        image_id,
        image.file_name,
        *size,
        scene=image.scene,
        stuff=[Stuff(class_id, merged(stuff[class_id])) for class_id in sorted(stuff)],
        ignore=merged(ignored) if ignored else None,
        attributes=image.attributes,
    )
