"""Writes a predictor, with all its preprocessing, as one ONNX file."""

import copy
import json
import warnings
from pathlib import Path
from typing import Any

import torch
from onnxscript import ir, opset18
from torch import Tensor, nn
from torch.nn import functional as F

from adefs_d2 import __version__
from adefs_d2.common.errors import UserError
from adefs_d2.common.files import write_bytes
from adefs_d2.data.batch import PAD_COLOUR
from adefs_d2.data.views import boxes_in_windows, corners, crop_windows, grow_boxes, resize
from adefs_d2.recogniser.encoder import Encoder
from adefs_d2.recogniser.further_encoders import encode
from adefs_d2.recogniser.predictions import UNKNOWN_BELOW

# The first opset that resizes with antialiasing. Its annotations do not admit plain numbers.
op: Any = opset18
USAGE = (
    "Inputs: image, uint8 (height, width, 3), upright RGB; boxes, float32 (N, 4), tight "
    "[x, y, width, height] in pixels, with [0, 0, width, height] for the whole image. "
    "Outputs: probabilities (N, labels) and familiarity (N)."
)


class _Graph(nn.Module):
    """The mapper's geometry and the model, in operations that keep the sizes symbolic."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.model, self.box_growth = encoder.model, encoder.box_growth
        self.framing = encoder.model.test_mapper.framing
        novel = self.model.roi_heads.novel
        self.head = novel.head if novel else None  # as a submodule, its weights are exported
        self.further = encoder.further.modules if encoder.further else None

    def forward(self, image: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        pixels, rois = self._views(image.permute(2, 0, 1), boxes)
        heads = self.model.roi_heads
        maps, summaries = self.model.maps_and_summaries(pixels := self._padded(pixels))
        pooled = heads.embed(features := heads.features_of(maps, rois))
        if self.head is not None:
            encoded = None if self.further is None else encode(self.further, pixels, features)
            return self.head(pooled, summaries, encoded)
        logits = heads.base_logits(pooled)
        assert logits is not None
        return logits.softmax(dim=1), torch.ones_like(pooled[:, 0])

    def _views(self, image: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        framing, limits = self.framing, _width_and_height(*image.shape[1:])
        crop_boxes = grow_boxes(corners(boxes), self.box_growth, limits)
        if framing.by_region:
            height = width = framing.window_size
            windows = framing.windows(crop_boxes, limits)
            pixels = crop_windows(image, windows, height, width)
        else:
            height, width = framing.resized_shape(
                image.shape[1], image.shape[2], *framing.short_sides
            )
            windows = F.pad(limits, (2, 0))[None]
            pixels = resize(image.float(), height, width)[None]
        shares = boxes_in_windows(crop_boxes, windows, 1, 1)
        owners = torch.arange(boxes.shape[0])[:, None].float() * int(framing.by_region)
        return pixels, torch.cat(
            [owners, shares * _width_and_height(height, width).repeat(2)], dim=1
        )

    def _padded(self, pixels: Tensor) -> Tensor:
        multiple = self.model.size_divisibility
        if self.framing.by_region and self.framing.window_size % multiple == 0:
            return pixels
        rows, columns = ((n + multiple - 1) // multiple * multiple - n for n in pixels.shape[2:])
        colour = pixels.new_tensor(PAD_COLOUR)[:, None, None]
        return F.pad(pixels - colour, (0, columns, 0, rows)) + colour


def _width_and_height(height: int, width: int) -> Tensor:
    """Unlike torch.tensor, this does not freeze the example's size into an exported graph."""
    return torch.stack([torch.scalar_tensor(width), torch.scalar_tensor(height)])


def write_onnx(path: Path, encoder: Encoder) -> None:
    """The classes' probabilities and the familiarity; a checkpoint's other heads are left out."""
    graph = copy.deepcopy(_Graph(encoder)).cpu().float().eval()
    labels = encoder.model.roi_heads.class_names
    image = torch.zeros(301, 403, 3, dtype=torch.uint8)
    boxes = torch.tensor([[10.0, 20, 100, 120]] * 5)
    try:
        with warnings.catch_warnings(action="ignore"):  # about the exporter's own internals
            program = torch.onnx.export(
                graph,
                (image, boxes),
                input_names=["image", "boxes"],
                output_names=["probabilities", "familiarity"],
                dynamic_shapes=({0: "height", 1: "width"}, {0: "N"}),
                custom_translation_table={torch.ops.torchvision.roi_align.default: _roi_align},
                opset_version=op.version,
                dynamo=True,
                # onnxscript 0.5 folds batch norm wrongly where two convolutions share an input.
                optimize=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__).partition("\n")[0]
        raise UserError(
            f"torch cannot export this model to ONNX ({reason:.300}). Teach with another trunk."
        ) from error
    assert program is not None
    model = program.model
    for node in model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
        if node.op_type == "Resize" and node.attributes.get_int("antialias"):
            # torch follows Pillow's filters, and the exporter leaves ONNX's other defaults.
            node.attributes.add(ir.AttrInt64("exclude_outside", 1))
            node.attributes.add(ir.AttrFloat32("cubic_coeff_a", -0.5))
    model.doc_string = USAGE
    model.metadata_props.update(
        labels=json.dumps(list(labels)), unknown_below=str(UNKNOWN_BELOW), adefs_version=__version__
    )
    write_bytes(path, program.model_proto.SerializeToString())


def _roi_align(
    maps: Any, rois: Any, scale: float, height: int, width: int, samples: int, aligned: bool
) -> Any:
    """The exporter has no translation of its own."""
    owners = op.Cast(op.Gather(rois, 0, axis=1), to=ir.DataType.INT64)
    return op.RoiAlign(
        maps,
        op.Slice(rois, [1], [5], [1]),
        owners,
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
        output_height=height,
        output_width=width,
        sampling_ratio=max(samples, 0),
        spatial_scale=scale,
    )
