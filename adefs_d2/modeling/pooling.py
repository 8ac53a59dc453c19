"""From the feature map to one vector for each region."""

from detectron2.config import CfgNode
from torch import Tensor, nn

from adefs_d2.modeling.features import Features


class GridPooling(nn.Module):
    """The paper's: RoIAlign on the crop box, flattened."""

    def __init__(self, cfg: CfgNode, channels: int) -> None:
        super().__init__()
        self.side = cfg.MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION
        self.size = channels * self.side**2

    def forward(self, features: Features) -> Tensor:
        return features.pool(self.side).flatten(1)


POOLINGS = {"grid": GridPooling}
