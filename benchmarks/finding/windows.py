"""What a recogniser's ROI heads would say about a trial's best masks."""

from pathlib import Path

import torch
from detectron2.structures import Instances
from torch import Tensor

from adefs_d2.data.views import origins_and_sides
from adefs_d2.recogniser.examples import Example, ExampleSet
from adefs_d2.recogniser.fitting import fit_head
from adefs_d2.recogniser.teaching import load_encoder, mean_of_unrelated
from adefs_d2.sources import LabelledImage, detection
from benchmarks.finding.cache import cached
from benchmarks.finding.episodes import Trial


class Windows:
    """Each region is embedded once, in the box that it first comes with."""

    def __init__(self, cache: Path) -> None:
        self.cache, self.encoder = cache, load_encoder(None, None, "cpu")
        self.unrelated = cached(cache / "unrelated.pt", lambda: mean_of_unrelated(self.encoder))

    def describe(self, trial: Trial, rows: Tensor, photos: list[LabelledImage]) -> Instances:
        """`photos` are those that the trial's examples count."""
        items, vectors = [], []
        for (number, place), label in zip(trial.examples, trial.classes.tolist(), strict=True):
            photo, box = photos[number], photos[number].segments[place].box
            items.append(Example(str(label), photo.name, box, str(number)))
            vectors.append(self._vectors(photo, f"object{place}", box))
        head = fit_head(ExampleSet.of(items, _joined(vectors)), self.unrelated)
        boxes = origins_and_sides(trial.boxes[:, 0]).tolist()
        asked = _joined([self._vectors(trial.photo, f"mask{n}", boxes[n]) for n in rows.tolist()])
        chances, familiarity = head(asked["pooled"], asked["summaries"])
        return Instances((0, 0), pred_probabilities=chances, familiarity=familiarity)

    def _vectors(self, photo: LabelledImage, name: str, box: tuple) -> dict[str, Tensor]:
        region = photo.with_segments([detection("", box)])
        path = self.cache / f"window-{photo.source.stem}-{name}.pt"
        return cached(path, lambda: self.encoder.embed([region]))


def _joined(parts: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
