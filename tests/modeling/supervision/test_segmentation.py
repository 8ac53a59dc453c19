from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from pycocotools.mask import decode
from torch.nn import functional as F

from adefs_d2.common.masks import RunLengthMap
from adefs_d2.evaluation.evaluators import SourceEvaluator
from adefs_d2.modeling.supervision.segmentation import count_labels_per_cell

OWN_SIZE = ["INPUT.MIN_SIZE_TRAIN", [128]]
IMAGES = range(12)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    arrays(
        np.uint16, array_shapes(min_dims=2, max_dims=2, max_side=12), elements=st.integers(0, 4)
    ),
    st.integers(1, 5),
)
def test_counts_equal_a_count_of_pixels(label_map, stride):
    naive = Counter(
        (y // stride, x // stride, label) for (y, x), label in np.ndenumerate(label_map) if label
    )
    begins = np.diff(label_map.astype(int), axis=0, prepend=-1).T != 0
    label_runs = RunLengthMap(label_map.shape, np.flatnonzero(begins), label_map.T[begins])
    *keys, counts = count_labels_per_cell(label_runs, stride)
    assert dict(zip(zip(*keys, strict=True), counts, strict=True)) == naive


def naive_labels(benchmark, image_id, classes, stuff):
    """Channels for each pixel, straight from the annotations; -100 is ignored."""
    image = next(item for item in benchmark.images if item.id == image_id)

    def pixels(mask):
        return decode({"size": list(mask.size), "counts": mask.counts}) > 0

    labels = np.full((image.height, image.width), len(classes + stuff) if classes else -100)
    for item in image.stuff:
        if item.category_id in stuff:
            labels[pixels(item.segmentation)] = len(classes) + stuff.index(item.category_id)
    for item in benchmark.annotations:
        if item.image_id == image_id:
            trains = classes and item.subset == "train"
            labels[pixels(item.segmentation)] = classes.index(item.category_id) if trains else -100
    if image.ignore:
        labels[pixels(image.ignore)] = -100
    return labels


@pytest.mark.parametrize("name", ["fcn", "stuff", "object_background"])
def test_the_loss_equals_that_on_enlarged_logits(
    name, make_model, make_batch, benchmark, base_train, label_space
):
    classes = [] if name == "stuff" else label_space.class_ids
    stuff = [] if name == "fcn" else label_space.stuff_ids
    model = make_model("SUPERVISION.SOURCES", [name], *OWN_SIZE)
    batch, head = make_batch(model, IMAGES), model.all_sources[name]
    images = benchmark.regions["image"][batch.regions]
    present = benchmark.regions["subset"][np.isin(benchmark.regions["image"], images)]
    assert set(present) == {0, 1, 2, 3}  # so base-val and novel pixels are there to be ignored

    maps = [naive_labels(benchmark, base_train[n]["image_id"], classes, stuff) for n in IMAGES]
    labels = torch.from_numpy(np.stack(maps))
    enlarged = F.interpolate(head.conv(model.trunk(batch.images)), scale_factor=8, mode="nearest")
    weights = [1.0] * len(classes) + [0.1] * (len(stuff) + 1) if classes else [1.0] * len(stuff)
    weights = torch.tensor(weights, dtype=torch.float64)
    naive = (0.1 if name == "stuff" else 0.5) * F.cross_entropy(enlarged.double(), labels, weights)
    fast = model(batch)[f"loss_{name}"]
    assert fast.item() == pytest.approx(naive.item(), rel=1e-5)
    parameters = [*head.parameters(), *model.backbone.parameters()]
    gradients = [torch.autograd.grad(loss, parameters) for loss in (fast, naive)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)

    with torch.no_grad():
        evaluator = SourceEvaluator(model.all_sources)
        evaluator.reset()
        evaluator.process(batch, model.eval()(batch))
        guesses = head.conv(model.trunk(batch.images)).argmax(dim=1)
    guesses, known = guesses.repeat_interleave(8, 1).repeat_interleave(8, 2), labels >= 0
    accuracy = np.average((guesses == labels)[known], weights=weights[labels[known]])
    assert evaluator.evaluate() == {
        f"{name}_pixel_accuracy": pytest.approx(100 * accuracy, abs=1e-3)
    }


@pytest.mark.parametrize(
    "setting", [("SUPERVISION.FCN.SHARE", 0.5), ("MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE", 1)]
)
def test_objects_left_out_do_not_become_background(setting, make_model, make_batch):
    def pixels_by_label(*overrides):
        model = make_model("SUPERVISION.SOURCES", ["fcn"], *overrides)
        targets = make_batch(model, IMAGES).targets["fcn"]
        return torch.bincount(targets["label"], targets["weight"])

    whole, part = pixels_by_label(), pixels_by_label(*setting)
    assert 0 < part[:-1].sum() < whole[:-1].sum()
    assert part[-1] == whole[-1]
