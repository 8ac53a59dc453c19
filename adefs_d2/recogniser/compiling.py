"""Traces a recogniser into the graphs of a `CompiledRecogniser`."""

import msgspec
import torch
from torch import Tensor, nn

from adefs_d2.common.runtime import write_entry
from adefs_d2.data.views import boxes_in_windows, corners, crop_windows, grow_boxes
from adefs_d2.modeling.frozen import Function, compiled, graph_key, trace
from adefs_d2.modeling.trunks import Trunk
from adefs_d2.recogniser.compiled import SMALL_GRAPHS, Manifest, key_of
from adefs_d2.recogniser.encoder import Encoder

KNOWN_PACKAGES = ("adefs_d2", "detectron2", "timm", "torch")  # the cache notices their changes


@torch.no_grad()
def compile_recogniser(encoder: Encoder, checksum: str) -> None:
    """For the file with this checksum, if its model is one trunk on the CPU that sees windows."""
    model, framing = encoder.model, encoder.model.test_mapper.framing
    trunk, heads, side = model.backbone, model.roi_heads, framing.window_size
    if not (
        model.device.type == "cpu"
        and framing.by_region
        and side % model.size_divisibility == 0
        and heads.novel
        and not (encoder.further or model.all_sources)
        and all(type(part).__module__.split(".")[0] in KNOWN_PACKAGES for part in model.modules())
        and isinstance(trunk, Trunk)
        and trunk.trial_sizes
        and (trunk_graph := compiled(trunk, trunk.channels_last, trunk.trial_sizes))
    ):
        return
    head = heads.novel.head

    def frame(boxes: Tensor, limits: Tensor) -> list[Tensor]:
        crop_boxes = grow_boxes(corners(boxes), encoder.box_growth, limits)
        windows = framing.windows(crop_boxes, limits)
        return [windows, boxes_in_windows(crop_boxes, windows, side, side)]

    def crop(patch: Tensor, windows: Tensor) -> list[Tensor]:
        return [crop_windows(patch.permute(2, 0, 1), windows, side, side)]

    def classify(cells: Tensor, summaries: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        rois = torch.cat([torch.zeros(1, 1), boxes], dim=1)
        pooled = heads.embed(heads.features_of({"map": cells.permute(0, 3, 1, 2)}, rois))
        return head(pooled, summaries)

    noise, trials = torch.Generator().manual_seed(0), []
    for box, size in (([10.0, 20, 100, 120], (301, 403)), ([300.0, 5, 390, 470], (500, 700))):
        given = torch.tensor([box]), torch.tensor(size[::-1]).float()
        windows, crop_boxes = frame(*given)
        patch = torch.randint(256, (*size, 3), dtype=torch.uint8, generator=noise)
        features = map(torch.from_numpy, trunk_graph(crop(patch, windows)[0].numpy()))
        trials.append([given, (patch, windows), (*features, crop_boxes)])
    weights, by_graph = nn.ModuleList([heads, head]), zip(*trials, strict=True)
    functions: list[Function] = [frame, crop, classify]
    for name, function, own in zip(SMALL_GRAPHS, functions, by_graph, strict=True):
        if not (graph := trace(weights, function, own, "f32")):
            return
        graph.store(key_of(checksum, name))
    trunk_key = graph_key(trunk, trunk.trial_sizes)
    manifest = Manifest(heads.class_names, trunk_key, side, model.test_mapper.reduced_decoding)
    write_entry(key_of(checksum), msgspec.json.encode(manifest))
