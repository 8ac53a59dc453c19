"""Map the feature from level to level, fine to coarse, and classify at each (Li et al. 2019)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from adefs_d2.data.mapper import Targets
from adefs_d2.modeling.features import Features
from adefs_d2.modeling.supervision.base import Setup, register_supervision
from adefs_d2.modeling.supervision.hierarchy import ConceptLevels


# The authors give no weight. With this one, the four levels together weigh as the classifier does.
@register_supervision("hierarchy_embedding", weight=0.25, width=512)
class HierarchyEmbedding(ConceptLevels):
    """Beside the source "hierarchy", its output is `pred_hierarchy_embedding`."""

    def __init__(self, setup: Setup) -> None:
        if "hierarchy" in setup.cfg.SUPERVISION.SOURCES:
            self.field = "pred_hierarchy_embedding"
        super().__init__(setup)
        width = self.settings.WIDTH
        inputs = [setup.feature_size] + [width] * (len(self.sizes) - 1)
        self.steps = nn.ModuleList(nn.Linear(size, width) for size in inputs)
        self.classifiers = nn.ModuleList(nn.Linear(width, size) for size in reversed(self.sizes))

    def forward(self, features: Features, targets: Targets) -> Tensor:
        embedding, logits = features.vectors, []
        for step, classifier in zip(self.steps, self.classifiers, strict=True):
            embedding = F.relu(step(embedding))
            logits.append(classifier(embedding))
        return torch.cat(logits[::-1], dim=1)
