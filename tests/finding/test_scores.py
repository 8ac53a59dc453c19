import pytest
import torch
from detectron2.structures import Boxes, Instances
from msgspec.structs import replace
from pycocotools import mask as coco_mask

from adefs_d2.common.masks import box_mask
from adefs_d2.evaluation.detection import score_finds
from adefs_d2.modeling.postprocessing import as_segments, paste_masks
from adefs_d2.sources import LabelledImage, detection


def square(name, x, score=None):
    return detection(name, (x, 0, 10, 10), score, box_mask((x, 0, 10, 10), 10, 9000))


def photo(*objects, crowds=()):
    return LabelledImage("a.jpg", 10, 9000, segments=list(objects), crowds=list(crowds))


def test_figures_equal_those_worked_out_by_hand():
    crowd = replace(detection("cat", (500, 0, 100, 10)), is_region=False)
    first = photo(square("Cat", 0), square("cat", 20), square("untaught", 40), crowds=[crowd])
    finds = [square("cat", *pair) for pair in ((0, 0.9), (40, 0.8), (20, 0.2), (510, 0.95))]
    results = [(first, finds), (photo(), [square("dog", 0, 0.5)]), (photo(), [])]
    scores = score_finds(results, ["cat", "dog"], min_score=0.3)
    # Precision is 1 up to a recall of a half, and two thirds from there.
    assert scores.box_ap == scores.mask_ap == pytest.approx(100 * (51 + 50 * 2 / 3) / 101)
    assert (scores.precision, scores.recall) == (1 / 3, 1 / 2)
    assert (scores.best_f1, scores.best_min_score) == (2 / 3, 0.9)
    assert scores.counting_error == pytest.approx(1 / 3)
    assert (scores.empty_photos, scores.empty_photos_with_finds) == (2, 1)
    assert [item.box[0] for item in scores.misses] == [20]
    assert [item.score for item in scores.false_finds] == [0.8, 0.5]
    assert scores.classes["dog"].box_ap is None


def test_crowded_photos_are_not_cut_off_at_a_hundred():
    objects = [square("cell", 20 * n, 0.9) for n in range(120)]
    assert score_finds([(photo(*objects), objects)], ["cell"], 0.3).recall == 1


def test_no_finds_and_no_masks():
    scores = score_finds([(photo(detection("cat", (0, 0, 5, 5))), [])], ["cat"], 0.3)
    assert (scores.box_ap, scores.mask_ap, scores.precision, scores.recall) == (0, None, None, 0)
    assert "needs labels with masks" in str(scores)


def test_a_wide_masks_run_lengths_are_those_of_detectron2s_pasting():
    boxes = Boxes(torch.tensor([[3.4, 0, 1400, 30], [9, 9, 12, 12]]))
    masks = torch.rand(2, 1, 8, 8, generator=torch.Generator().manual_seed(0))
    masks[1] = 0
    found = Instances((30, 1400), pred_boxes=boxes, mask_boxes=boxes, pred_masks=masks)
    found.scores, found.pred_classes = torch.ones(2), torch.zeros(2).long()
    wide, empty = as_segments(found, ["cat"])
    decoded = coco_mask.decode({"size": [30, 1400], "counts": wide.mask})
    assert (decoded != paste_masks(found)[0].numpy()).sum() <= 2  # rounding at the threshold
    assert decoded.any() and empty.mask is None
