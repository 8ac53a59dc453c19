from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from detectron2.data import build_detection_test_loader
from detectron2.data.datasets import register_coco_instances
from detectron2.engine import DefaultPredictor
from detectron2.evaluation import COCOEvaluator, inference_on_dataset
from detectron2.modeling import build_proposal_generator
from detectron2.structures import Boxes, ImageList, Instances

from adefs_d2 import Recogniser
from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.data.catalog import classes_of
from adefs_d2.data.views import corners
from adefs_d2.engine.evaluate import finetune_and_evaluate
from adefs_d2.evaluation.results import FewShotResults
from adefs_d2.fewshot.finding import find_novel_objects
from adefs_d2.modeling.finding.presets import PRESETS
from adefs_d2.recogniser import finder_config

GENERATOR = "MODEL.PROPOSAL_GENERATOR.NAME", "SegmentProposals"


def test_coco_evaluator_agrees_with_our_evaluation(finder_file, photos, tmp_path):
    register_coco_instances("discs", {}, str(photos), str(photos.parent))
    cfg = finder_config(finder_file, "discs")
    loader = build_detection_test_loader(cfg, "discs", num_workers=0)
    evaluator = COCOEvaluator("discs", ["bbox"], output_dir=str(tmp_path), use_fast_impl=False)
    theirs = inference_on_dataset(DefaultPredictor(cfg).model, loader, evaluator)["bbox"]
    ours = Recogniser.load(finder_file).evaluate(photos).finding
    for label in ("red", "blue"):
        assert theirs[f"AP-{label}"] == pytest.approx(ours.classes[label].box_ap)
        assert theirs[f"AP-{label}"] > 70


def test_default_predictor_answers_at_the_photos_size(finder_file, paint_discs):
    cfg = finder_config(finder_file)
    cfg.INPUT.MIN_SIZE_TEST = 480
    output = DefaultPredictor(cfg)(np.array(paint_discs([("blue", 99, 80)]))[:, :, ::-1])
    best = output["instances"][0]
    assert output["names"]["pred_classes"][best.pred_classes] == "blue"
    assert best.pred_boxes.tensor[0].tolist() == pytest.approx([75, 56, 123, 104], abs=2)
    assert best.pred_masks.shape == (1, 240, 320) and best.pred_masks[0, 80, 99]


def test_the_generator_is_registered_and_needs_no_examples(stand_ins, tiny_config, paint_discs):
    generator = build_proposal_generator(tiny_config(*GENERATOR), {})
    image = torch.tensor(np.array(paint_discs([("blue", 99, 80)]))).permute(2, 0, 1)
    [proposals], losses = generator(ImageList.from_tensors([image]))
    assert pytest.approx([79, 60, 119, 100], abs=1.5) in proposals.object_boxes.tensor.tolist()
    assert not losses and not generator.state_dict()


def test_fewshot_reports_ap(stand_ins, tiny_config, tiny_run, capsys, monkeypatch):
    monkeypatch.setitem(PRESETS, "default", replace(PRESETS["default"], grid_side=3))
    only = "FEWSHOT.SPLITS", ["novel_val"], "FEWSHOT.SHOTS", [5]
    cfg = tiny_config(*GENERATOR, *only, "MODEL.WEIGHTS", tiny_run / "model_final.pth")
    found = finetune_and_evaluate(cfg).finding
    assert found.images > 0 and 0 <= found.box_ap <= found.box_ap50
    assert f"on {found.images} images of novel_val: box AP" in capsys.readouterr().out
    assert FewShotResults.read(Path(cfg.OUTPUT_DIR) / "fewshot.json").finding == found


def test_fewshot_ap_is_100_for_true_boxes_and_classes(benchmark_folder):
    benchmark = Benchmark(benchmark_folder)
    classes = classes_of(benchmark, "novel_val")
    ids = [item.id for item in classes]
    truth = {
        str(benchmark.image_path(i)): benchmark.regions_of_image(n)
        for n, i in enumerate(benchmark.images)
    }

    def find(record, generator):
        path, size = record["read"].args
        objects = [benchmark.annotations[region] for region in truth[str(path)]]
        objects = [item for item in objects if item.category_id in ids]
        boxes = Boxes(corners(torch.tensor([item.bbox for item in objects]).float()))
        found = Instances(size, pred_boxes=boxes, mask_boxes=boxes, scores=torch.ones(len(boxes)))
        found.pred_classes = torch.tensor([ids.index(item.category_id) for item in objects])
        found.pred_masks = torch.ones(len(boxes), 1, 4, 4)
        return {"instances": found}

    state = {
        "centre": torch.zeros(1),
        "weight": torch.zeros(len(ids), 1),
        "bias": torch.zeros(len(ids)),
    }
    finetuned = {"classifier": "linear", "class_ids": ids, "state": state, "support_region_ids": []}
    finetuned |= {"class_names": [item.name for item in classes], "places": list(range(len(ids)))}
    row = find_novel_objects(Mock(find=find), finetuned, benchmark, "novel_val")
    assert row.box_ap == pytest.approx(100) and row.mask_ap < 100  # no object fills its box
