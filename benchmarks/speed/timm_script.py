"""What a user would write in place of `adefs predict`: DINOv2-S's class token, and class means.

python timm_script.py MEANS.pt OUTPUT.csv PHOTO...
"""

import csv
import sys
from itertools import batched
from pathlib import Path

import timm
import torch
from PIL import Image

NAME = "vit_small_patch14_reg4_dinov2.lvd142m"

if __name__ == "__main__":
    means, output, *photos = sys.argv[1:]
    model = timm.create_model(NAME, pretrained=True, num_classes=0, img_size=224).eval()
    transform = timm.data.create_transform(224, crop_pct=1.0, interpolation="bicubic")
    means = torch.load(means)
    with Path(output).open("w") as stream, torch.inference_mode():
        for some in batched(photos, 8):
            images = torch.stack([transform(Image.open(path).convert("RGB")) for path in some])
            classes = (model(images) @ means.T).argmax(dim=1)
            csv.writer(stream).writerows(zip(some, classes.tolist(), strict=True))
