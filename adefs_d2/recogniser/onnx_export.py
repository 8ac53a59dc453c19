"""Writes a predictor, with all its preprocessing, as one ONNX file."""

import copy
import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from onnxscript import ir, opset18
from torch import Tensor, nn

from adefs_d2 import __version__
from adefs_d2.common.errors import UserError
from adefs_d2.common.files import write_bytes
from adefs_d2.recogniser.embedder import Embedder
from adefs_d2.recogniser.predictions import UNKNOWN_BELOW

# The first opset that resizes with antialiasing. Its annotations do not admit plain numbers.
op: Any = opset18
USAGE = (
    "Inputs: image, uint8 (height, width, 3), upright RGB; boxes, float32 (N, 4), tight "
    "[x, y, width, height] in pixels, with [0, 0, width, height] for the whole image. "
    "Outputs: probabilities (N, labels) and familiarity (N)."
)


class _Graph(nn.Module):
    def __init__(self, embedder: Embedder, head: nn.Module) -> None:
        super().__init__()
        self.embedder, self.head = embedder, head

    def forward(self, image: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        return self.head(*self.embedder(image.permute(2, 0, 1), boxes))


def write_onnx(path: Path, embedder: Embedder, head: nn.Module, labels: Sequence[str]) -> None:
    graph = copy.deepcopy(_Graph(embedder, head)).cpu().eval()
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
