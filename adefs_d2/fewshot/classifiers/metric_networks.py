"""Prototypical and relation networks, trained on base-class episodes over the frozen features."""

import torch
from torch import Tensor, nn

from adefs_d2.common.seeds import derive_seed, generator
from adefs_d2.data.samplers import Episodes
from adefs_d2.fewshot.classifiers.base import Classifier, Scorer, register_classifier
from adefs_d2.fewshot.classifiers.span import class_means
from adefs_d2.modeling.metric_heads import METRIC_HEADS, episode_losses
from adefs_d2.modeling.query_head import unit

WIDTH, MAX_WAYS, MAX_EXAMPLES, PAIRS_AT_ONCE = 256, 20, 10, 50_000


class MetricNetwork(Classifier):
    """A linear embedding and a metric head, both learned in `learn`."""

    learns_from_base = True
    head_name: str

    def learn(self, base: Tensor, labels: Tensor, steps: int, seed: int) -> None:
        sizes = torch.unique(labels, return_counts=True)[1]
        examples = max(2, min(MAX_EXAMPLES, int(sizes.median())))
        ways = max(2, min(MAX_WAYS, int((sizes >= examples).sum())))
        episodes = Episodes(labels.cpu().numpy(), ways, examples, "base-train")
        self.centre = base.mean(dim=0)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derive_seed(seed, self.name))
            self.embedding = nn.Linear(base.shape[1], WIDTH, bias=False)
            nn.init.normal_(self.embedding.weight, std=3 / WIDTH**0.5)
            self.head = METRIC_HEADS[self.head_name]((WIDTH, 1, 1))
        network = nn.ModuleList([self.embedding, self.head]).to(base.device)
        optimiser = torch.optim.Adam(network.parameters(), lr=1e-3)
        with torch.enable_grad():
            for rows in episodes.draw(steps, generator(seed, "metric episodes")):
                support, query = self._embed(base[rows][None]).tensor_split([examples // 2], dim=2)
                optimiser.zero_grad()
                episode_losses(self.head, support, query).mean().backward()
                optimiser.step()
        network.requires_grad_(False)

    def _embed(self, features: Tensor) -> Tensor:
        return self.embedding(unit(features - self.centre))

    def fit(self, support: Tensor, labels: Tensor) -> Scorer:
        ways = int(labels.max()) + 1
        # Both heads use only each class's mean, so the classes' sizes may differ.
        by_class = (class_means(labels).T @ self._embed(support))[None, :, None]

        def score(queries: Tensor) -> Tensor:
            chunks = self._embed(queries).split(max(1, PAIRS_AT_ONCE // ways))
            return torch.cat([self.head(by_class, chunk[None])[0] for chunk in chunks])

        return score


@register_classifier("protonet")
class PrototypicalNetwork(MetricNetwork):
    """The nearest class mean in the embedding (Snell et al. 2017)."""

    head_name = "prototypical"


@register_classifier("relation")
class RelationNetwork(MetricNetwork):
    """A learned comparison with each class mean (Sung et al. 2018)."""

    head_name = "relation"
