"""The published training-free recipe ("No time to train"), on the same networks as ours.

32 x 32 point prompts; each one's best mask; the cosine of its mean feature with the class means;
NMS; and a decay for masks that a better one covers.
"""

import sys
from pathlib import Path

import torch
from detectron2.structures import Boxes, Instances
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import batched_nms

from adefs_d2.modeling.finding.encoders import Tile
from adefs_d2.modeling.finding.guided import GuidedProposals
from adefs_d2.modeling.finding.regions import Regions, mean_under
from adefs_d2.modeling.finding.segmenter import Masks, cell_centres
from adefs_d2.modeling.postprocessing import as_segments
from adefs_d2.recogniser import Recogniser
from adefs_d2.recogniser.finder import photo_of
from adefs_d2.sources import LabelledImage, Segment, open_photos, write_labels

GRID_SIDE, PROMPTS_AT_ONCE, LEAST_QUALITY, OVERLAP, KEPT = 32, 16, 0.4, 0.5, 100


class GridRecipe:
    """With `stock`, the masks come from the decoder of `transformers`, and otherwise from ours."""

    def __init__(self, recogniser: Recogniser, stock: bool) -> None:
        self.generator: GuidedProposals = recogniser.proposal_generator()
        self.labels, self.stock, examples = recogniser.labels, stock, recogniser.examples
        members = F.one_hot(examples.classes).T.float()
        self.means = F.normalize(members @ F.normalize(examples.tensors["finder.vectors"]))

    @torch.no_grad()
    def __call__(self, photo: LabelledImage) -> list[Segment]:
        with self._precision():
            tile = self.generator.encoders(pixels := photo_of(photo), pixels.whole)
        tile.cells = tile.cells.float()
        points = cell_centres(GRID_SIDE, GRID_SIDE).split(PROMPTS_AT_ONCE)
        regions = Regions.cat([Regions.of(self._best_masks(tile, p), tile.grid) for p in points])
        regions = regions[(regions.quality > LEAST_QUALITY) & Boxes(regions.boxes).nonempty()]
        vectors = F.normalize(mean_under(regions.cover, tile.cells))
        scores, classes = (vectors @ self.means.T).max(dim=1)
        kept = batched_nms(regions.boxes, scores, classes, OVERLAP)[:KEPT]
        regions, scores, classes, vectors = (x[kept] for x in (regions, scores, classes, vectors))
        masks = (regions.logits > 0).flatten(1).float()
        covered = masks @ masks.T / masks.sum(dim=1, keepdim=True) * (vectors @ vectors.T)
        decay = 1 - (covered * (classes[:, None] == classes)).tril(-1).amax(dim=1).clamp(max=1)
        outlines = self.generator.proposals_of(regions, scores, tile)
        found = Instances(tile.photo_size, scores=scores * decay.sqrt(), pred_classes=classes)
        found.pred_boxes, found.mask_boxes = outlines.object_boxes, outlines.mask_boxes
        found.pred_masks = outlines.masks
        return as_segments(found, self.labels)

    def _precision(self) -> torch.autocast:
        """The stock recipe uses bf16 on a CPU that has it. Elsewhere that would be far slower."""
        has_bf16 = torch.cpu._is_avx512_bf16_supported()
        return torch.autocast("cpu", torch.bfloat16, enabled=self.stock and has_bf16)

    def _best_masks(self, tile: Tile, points: Tensor) -> Masks:
        segmenter = self.generator.encoders.segmenter
        if self.stock:
            with self._precision():
                masks = self._stock_masks(tile, points)
        else:
            masks = segmenter.at_points(tile.encoding, points)
        best = masks.quality.view(-1, 3).argmax(dim=1) + 3 * torch.arange(len(points))
        return Masks(masks.logits[best], masks.quality[best].float())

    def _stock_masks(self, tile: Tile, points: Tensor) -> Masks:
        sam = self.generator.encoders.segmenter.sam
        coarse, middle, fine = (
            item.permute(2, 0, 1)[None] for item in vars(tile.encoding).values()
        )
        positions = sam.shared_image_embedding(cell_centres(*coarse.shape[2:])).T.reshape_as(coarse)
        pixels = (points * sam.prompt_encoder.input_image_size - 0.5)[None, :, None]
        prompts = sam.prompt_encoder(pixels, torch.ones(pixels.shape[:3]).long(), None, None)[0]
        logits, quality, *_ = sam.mask_decoder(coarse, positions, prompts, 0, True, [fine, middle])
        return Masks(logits[0].flatten(0, 1), quality.flatten())


if __name__ == "__main__":  # RECOGNISER PHOTOS OUTPUT.json, as a whole command to time
    taught = Recogniser.load(sys.argv[1])
    recipe, photos = GridRecipe(taught, stock=True), open_photos(sys.argv[2], "find").read_all()
    results = (photo.with_segments(recipe(photo)) for photo in photos)
    write_labels(Path(sys.argv[3]), "coco", results, taught.labels)
