"""With the real networks: our forward pass of SAM, and one small case with pretrained weights."""

import copy

import pytest
import torch
from msgspec.structs import replace
from transformers import Sam2Config, Sam2Model

from adefs_d2 import Recogniser
from adefs_d2.common.errors import UserError
from adefs_d2.modeling.finding.segmenter import Segmenter
from adefs_d2.modeling.trunks.base import IMAGENET_MEAN, IMAGENET_STD
from adefs_d2.sources import open_photos, write_labels


@torch.no_grad()
def test_our_forward_pass_gives_the_masks_of_transformers():
    torch.manual_seed(0)
    config = Sam2Config(initializer_range=0.05)
    config.prompt_encoder_config.image_size = 128
    config.vision_config.backbone_feature_sizes = [[32, 32], [16, 16], [8, 8]]
    config.mask_decoder_config.dynamic_multimask_via_stability = False
    stock = Sam2Model(config).eval()
    for name, weight in stock.named_parameters():
        if name.endswith(("bias", "no_memory_embedding")):  # they start at zero
            weight.normal_(std=0.1)
    # The pretrained weights hold the same table twice.
    table = stock.shared_image_embedding.positional_embedding
    stock.prompt_encoder.shared_embedding.positional_embedding.copy_(table)
    ours, image = Segmenter(copy.deepcopy(stock)), 255 * torch.rand(3, 128, 128)
    mean, std = (torch.tensor(values)[:, None, None] for values in (IMAGENET_MEAN, IMAGENET_STD))
    pixels, encoding = ((image / 255 - mean) / std)[None], ours.encode(image)

    points, boxes = torch.rand(2, 2), torch.tensor([[0.1, 0.2, 0.6, 0.9]])
    at_points = stock(pixels, input_points=(128 * points - 0.5)[None, :, None])
    in_boxes = stock(pixels, input_boxes=(128 * boxes - 0.5)[None], multimask_output=False)
    pairs = (
        (ours.at_points(encoding, points), at_points),
        (ours.in_boxes(encoding, boxes), in_boxes),
    )
    for masks, expected in pairs:
        logits = expected.pred_masks.flatten(0, 2)
        torch.testing.assert_close(masks.logits, logits, rtol=0, atol=1e-3 * float(logits.std()))
        torch.testing.assert_close(masks.quality, expected.iou_scores.flatten())


def test_a_failed_download_says_what_to_do(photos, teach_options, monkeypatch):
    def offline(*arguments, **options):
        raise OSError("no route")

    monkeypatch.setattr("timm.create_model", offline)
    with pytest.raises(UserError, match=r"huggingface\.co.*--preset predict-only"):
        Recogniser.teach(photos, **teach_options)


def test_pretrained_networks_find_chess_pieces_and_open_offline(real_data, tmp_path, monkeypatch):
    photos = open_photos(real_data / "finding/chess/valid", "teach").read_all()
    crowded = sorted(photos, key=lambda photo: -len(photo.segments))
    for name, photo in zip(("teach", "score"), crowded, strict=False):
        pieces = [replace(item, name="piece") for item in photo.segments]
        # From all over the list: the first five are all black, and would not teach the white ones.
        boxed = photo.with_segments(pieces[:: len(pieces) // 5][:5] if name == "teach" else pieces)
        write_labels(tmp_path / name, "voc", [boxed], ["piece"])
    Recogniser.teach(tmp_path / "teach").save(tmp_path / "pieces")
    monkeypatch.setattr("httpx.Client.send", lambda *_, **__: pytest.fail("It went online."))
    scores = Recogniser.load(tmp_path / "pieces").evaluate(tmp_path / "score").finding
    assert scores.f1 > 0.6
