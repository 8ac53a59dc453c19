"""The baseline: the paper's model with FCN, from Detectron2's stock parts and defaults.

It is fp32 and NCHW, reads label maps from PNG files, and takes the loss on enlarged logits.
"""

import os
from pathlib import Path

import numpy as np
import torch
from detectron2.data import detection_utils
from detectron2.data import transforms as T
from detectron2.layers import Conv2d, get_norm
from detectron2.modeling.backbone.resnet import BasicBlock, BasicStem, ResNet
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Boxes, BoxMode, ImageList, Instances
from detectron2.utils.file_io import PathManager
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from adefs_d2.common.masks import paint_masks

IGNORE = 255
PathManager.set_logging(False)


class StockModel(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        widths = [(64, 64), (64, 128), (128, 256), (256, 512)]
        stages = [
            ResNet.make_stage(
                BasicBlock, 2, in_channels=a, out_channels=b, norm="BN", stride_per_block=[s, 1]
            )
            for (a, b), s in zip(widths, (2, 1, 1, 1), strict=True)
        ]
        stages[0][0].shortcut = Conv2d(64, 64, 1, 2, bias=False, norm=get_norm("BN", 64))
        self.backbone = ResNet(BasicStem(norm="BN"), stages)
        self.pooler = ROIPooler(3, [1 / 8], sampling_ratio=1, pooler_type="ROIAlignV2")
        self.classifier = nn.Linear(4608, classes)
        self.fcn = nn.Conv2d(512, classes + 1, 3, padding=1)
        self.register_buffer("class_weights", torch.tensor([1.0] * classes + [0.1]))
        self.register_buffer("mean", 255 * torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1))

    def features(self, inputs: list[dict]) -> tuple[Tensor, Tensor]:
        device = self.mean.device
        images = [(item["image"].to(device) - self.mean) / self.std for item in inputs]
        maps = F.avg_pool2d(
            self.backbone(ImageList.from_tensors(images, 8).tensor)["res5"], 3, 1, 1
        )
        boxes = [item["proposals"].proposal_boxes.to(device) for item in inputs]
        return maps, self.pooler([maps], boxes).flatten(1)

    def forward(self, inputs: list[dict]) -> Tensor:
        maps, regions = self.features(inputs)
        classes = torch.cat([item["proposals"].gt_classes for item in inputs]).to(maps.device)
        pixels = ImageList.from_tensors([i["sem_seg"].to(maps.device) for i in inputs], 8, IGNORE)
        logits = F.interpolate(self.fcn(maps), scale_factor=8, mode="nearest")
        fcn = F.cross_entropy(logits, pixels.tensor, self.class_weights, ignore_index=IGNORE)
        return F.cross_entropy(self.classifier(regions), classes) + 0.5 * fcn


def with_label_file(record: dict, classes: int, folder: Path) -> dict:
    """Write the image's label PNG beforehand, as a stock dataset's preparation script does."""
    path = folder / f"labels_{record['image_id']}.png"
    if not path.exists():
        layers = [
            (a["segmentation"]["counts"], a["category_id"] + 1) for a in record["annotations"]
        ]
        layers += [(item["segmentation"]["counts"], IGNORE + 1) for item in record["ignore"]]
        rows, columns = np.arange(record["height"]), np.arange(record["width"])
        labels = paint_masks(layers, record["height"], rows, columns).pixels()
        partial = path.with_suffix(f".{os.getpid()}.png")
        Image.fromarray(np.where(labels, labels - 1, classes).astype(np.uint8)).save(partial)
        partial.replace(path)
    return record | {"sem_seg_file_name": str(path)}


def stock_mapper(record: dict) -> dict:
    """What `DatasetMapper` does for an image with a label map and proposals."""
    image = detection_utils.read_image(record["file_name"], "RGB")
    labels = detection_utils.read_image(record["sem_seg_file_name"], "L").squeeze(2)
    boxes = BoxMode.convert(record["proposal_boxes"], BoxMode.XYWH_ABS, BoxMode.XYXY_ABS)
    inputs = T.AugInput(image, boxes=boxes, sem_seg=labels)
    T.AugmentationList([T.ResizeShortestEdge(800, 1500)])(inputs)
    classes = torch.tensor([item["category_id"] for item in record["annotations"]])
    return {
        "image": torch.as_tensor(np.ascontiguousarray(inputs.image.transpose(2, 0, 1))),
        "sem_seg": torch.as_tensor(inputs.sem_seg.astype("long")),
        "proposals": Instances(
            inputs.image.shape[:2], proposal_boxes=Boxes(inputs.boxes), gt_classes=classes
        ),
    }
