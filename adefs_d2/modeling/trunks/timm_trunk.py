"""timm's convolutional networks and vision transformers, each with its own preprocessing."""

from typing import Any, Self

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY
from detectron2.utils import comm
from torch import Tensor, nn

from adefs_d2.common.errors import UserError
from adefs_d2.modeling.trunks.base import Trunk

TRANSFORMER_FAMILIES = ("vision_transformer", "deit", "eva")


@BACKBONE_REGISTRY.register()
class TimmTrunk(Trunk):
    """The network MODEL.TIMM.NAME, whose weights download unless MODEL.WEIGHTS has them."""

    def __init__(self, cfg: CfgNode, input_shape: ShapeSpec | None = None) -> None:
        import timm

        settings = cfg.MODEL.TIMM
        # Only timm's own names: "hf-hub:..." would let a stranger's config choose a repository.
        if ":" in settings.NAME or not timm.is_model(settings.NAME):
            raise UserError(f"MODEL.TIMM.NAME: timm has no model called {settings.NAME!r}.")
        is_transformer = timm.models.is_model_in_modules(settings.NAME, TRANSFORMER_FAMILIES)
        options: dict[str, Any] = {"features_only": True, "out_indices": (-1,)}
        if is_transformer and cfg.INPUT.VIEW == "region":
            options = {"num_classes": 0, "img_size": cfg.INPUT.REGION.SIZE}
        elif is_transformer:
            options = {"num_classes": 0, "dynamic_img_size": True}
        elif settings.STRIDE:
            options["output_stride"] = settings.STRIDE
        download = settings.PRETRAINED and not cfg.MODEL.WEIGHTS
        try:
            network: Any = timm.create_model(settings.NAME, pretrained=download, **options)
        except Exception as error:  # timm and the hub's client raise many unrelated kinds
            raise UserError(
                f"MODEL.TIMM.NAME: could not load {settings.NAME} with {options}: {error!r}. "
                "Check the name, MODEL.TIMM.STRIDE and, on first use, access to huggingface.co."
            ) from error
        takes_any_size = not network.pretrained_cfg.get("fixed_input_size")
        if is_transformer:
            channels, stride = network.num_features, network.patch_embed.patch_size[0]
            # These follow the tokens, so they would get no gradient, which DDP refuses.
            network.attn_pool, network.fc_norm = None, nn.Identity()
        elif takes_any_size and getattr(network, "output_fmt", "NCHW") == "NCHW":
            info = network.feature_info
            channels, stride = info.channels()[-1], info.reduction()[-1]
        else:
            raise UserError(f"MODEL.TIMM.NAME: {settings.NAME} is neither a CNN nor a plain ViT.")
        if is_transformer and cfg.INPUT.VIEW == "region" and cfg.INPUT.REGION.SIZE % stride:
            raise UserError(f"INPUT.REGION.SIZE must be a multiple of the patch size, {stride}.")
        preprocessing = network.pretrained_cfg
        super().__init__(channels, stride, preprocessing["mean"], preprocessing["std"])
        if comm.get_world_size() > 1 and cfg.MODEL.DEVICE.startswith("cuda"):
            network = timm.layers.convert_sync_batchnorm(network)  # which runs on GPUs only
        self.network, self.is_transformer = network, is_transformer
        self.name, self.needs_probe = settings.NAME, not is_transformer
        if cfg.MODEL.PRECISION == "auto" and is_transformer and cfg.INPUT.VIEW == "region":
            self.trial_sizes = ((cfg.INPUT.REGION.SIZE,) * 2,) * 2
        elif cfg.MODEL.PRECISION == "auto":
            self.trial_sizes = (5 * stride, 7 * stride), (8 * stride, 6 * stride)

    @classmethod
    def frozen(cls, name: str, *, download: bool, window_side: int | None = None) -> Self:
        """On the CPU, outside any config: for windows of one size, or else for any image."""
        timm = {"NAME": name, "PRETRAINED": download, "STRIDE": 0}
        model = {"TIMM": timm, "PRECISION": "auto", "WEIGHTS": "", "DEVICE": "cpu"}
        view = {"VIEW": "region" if window_side else "image", "REGION": {"SIZE": window_side}}
        return cls(CfgNode({"MODEL": model, "INPUT": view}))

    def extra_repr(self) -> str:
        return self.name

    def compute(self, normalised: Tensor) -> Tensor:
        if not self.is_transformer:
            return self.network(normalised)[-1]
        return self._grid(self.network.forward_features(normalised), normalised)

    def describe(self, images: Tensor) -> tuple[Tensor, Tensor]:
        if not self.is_transformer or self.network.cls_token is None:
            return super().describe(images)
        tokens = self.network.forward_features(self.normalise(images))
        return self._grid(tokens, images), tokens[:, 0]

    def _grid(self, tokens: Tensor, images: Tensor) -> Tensor:
        rows, columns = (side // self.stride for side in images.shape[2:])
        patches = tokens[:, self.network.num_prefix_tokens :]
        return patches.reshape(-1, rows, columns, self.channels).permute(0, 3, 1, 2)
