"""The networks that find objects, with random weights, on the GPU against the CPU."""

import copy

import torch
from transformers import Sam2Config, Sam2Model

from adefs_d2.modeling import frozen
from adefs_d2.modeling.finding.encoders import Encoders
from adefs_d2.modeling.finding.exemplars import describe_examples
from adefs_d2.modeling.finding.photo import Photo
from adefs_d2.modeling.finding.segmenter import Segmenter
from adefs_d2.modeling.trunks.timm_trunk import TimmTrunk


@torch.no_grad()
def test_a_files_encoders_compute_in_half_precision_and_answer_in_single(monkeypatch):
    monkeypatch.setattr(frozen, "LEAST_WEIGHTS", 0)
    monkeypatch.setenv("ADEFS_RUNTIME", "torch")
    torch.manual_seed(0)
    networks = TimmTrunk.frozen("test_vit", download=False), Segmenter(Sam2Model(Sam2Config()))
    stored = Encoders(*networks).requires_grad_(False).eval().half()
    on_cpu, on_gpu = (copy.deepcopy(stored).placed_on(torch.device(d)) for d in ("cpu", "cuda"))
    precisions, attend = set(), torch.nn.functional.scaled_dot_product_attention

    def recording(query, *others, **options):
        precisions.add(query.dtype)
        return attend(query, *others, **options)

    photo = Photo.of(torch.randint(256, (3, 96, 128), dtype=torch.uint8))
    expected = on_cpu(photo, photo.whole, side=110)
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", recording)
    tile = on_gpu(photo, photo.whole, side=110)
    assert precisions == {frozen.gpu_precision(torch.device("cuda"))} != {torch.float32}
    for ours, theirs in (tile.cells, expected.cells), (tile.encoding.fine, expected.encoding.fine):
        assert ours.dtype == torch.float32
        assert (ours.cpu() - theirs).norm() < 0.05 * theirs.norm()

    monkeypatch.setattr(Encoders.forward, "__defaults__", (110,))
    examples = describe_examples(on_gpu, photo, torch.tensor([[10.0, 20, 70, 80]]))
    assert examples.vectors.isfinite().all()
