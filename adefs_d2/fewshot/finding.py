"""AP on a benchmark's novel classes, with proposals in the place of the given crop boxes."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from tqdm import tqdm

from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.common.images import read_benchmark_image
from adefs_d2.evaluation.detection import score_finds
from adefs_d2.evaluation.results import FindingRow
from adefs_d2.modeling import RegionClassifier
from adefs_d2.modeling.postprocessing import as_segments
from adefs_d2.modeling.query_head import finetuned_classes
from adefs_d2.sources import LabelledImage, Segment, detection


def find_novel_objects(
    model: RegionClassifier, finetuned: Mapping[str, Any], benchmark: Benchmark, split: str
) -> FindingRow | None:
    """The saved classifier on the split's images that gave it no example. None if all did."""
    regions, generator = benchmark.regions, model.proposal_generator
    novel = finetuned_classes({"novel_classifier": finetuned}, benchmark.folder)
    assert generator is not None and novel is not None
    taught = regions["image"][np.isin(regions["id"], finetuned["support_region_ids"])]
    positions = np.setdiff1d(regions["image"][benchmark.regions_in(split)], taught)
    if not len(positions):
        return None
    # Ids, since two classes of a benchmark may share a name.
    ids = dict(zip(finetuned["places"], map(str, finetuned["class_ids"]), strict=True))
    labels = [ids.get(place, "") for place in range(len(novel.names))]

    def results() -> Iterator[tuple[LabelledImage, list[Segment]]]:
        for position in tqdm(positions, unit="photo", leave=False, disable=None):
            image = benchmark.images[position]
            size = image.height, image.width
            read = partial(read_benchmark_image, benchmark.image_path(image), size)
            record = {"read": read, "height": image.height, "width": image.width}
            found = model.find(record, generator)["instances"]
            objects = _objects(benchmark, position)
            yield (
                LabelledImage(image.file_name, *size, segments=objects),
                as_segments(found, labels),
            )

    model.eval().roi_heads.novel = novel
    try:
        scores = score_finds(results(), list(ids.values()), min_score=0)
    finally:
        model.roi_heads.novel = None
    figures = scores.box_ap, scores.box_ap50, scores.mask_ap
    return FindingRow(split, finetuned["classifier"], scores.photos, *figures)


def _objects(benchmark: Benchmark, image: int) -> list[Segment]:
    annotations = (benchmark.annotations[region] for region in benchmark.regions_of_image(image))
    return [
        detection(str(item.category_id), item.bbox, mask=getattr(item.segmentation, "counts", None))
        for item in annotations
    ]
