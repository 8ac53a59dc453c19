"""The optimiser, and the learning rate as a function of the step."""

import math
from collections.abc import Callable

import torch
from detectron2.config import CfgNode

from adefs_d2.common.errors import UserError
from adefs_d2.modeling import RegionClassifier


def build_optimizer(model: RegionClassifier) -> torch.optim.Optimizer:
    solver = model.cfg.SOLVER
    trunk: list[torch.Tensor] = []
    heads: list[torch.Tensor] = []
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            (trunk if name.startswith("backbone.") else heads).append(parameter)
    if not trunk + heads:
        raise UserError("The trunk is frozen and the heads have no weights: nothing would train.")
    heads_settings = model.cfg.MODEL.ROI_HEADS
    trains_mask = "pooling_mask" in model.all_sources or heads_settings.ALL_LOSSES_TRAIN_MASK
    if heads_settings.POOLING == "mask" and not trains_mask:
        raise UserError("MODEL.ROI_HEADS.POOLING mask needs pooling_mask in SUPERVISION.SOURCES.")
    groups = [{"params": trunk, "factor": solver.TRUNK_LR_FACTOR}, {"params": heads, "factor": 1.0}]
    # The fused kernels take the fp16 loss scale on the device, without a wait for the host.
    options = {"weight_decay": solver.WEIGHT_DECAY, "fused": model.device.type == "cuda" or None}
    if solver.OPTIMIZER == "sgd":
        return torch.optim.SGD(groups, momentum=solver.MOMENTUM, **options)
    return (torch.optim.Adam if solver.OPTIMIZER == "adam" else torch.optim.AdamW)(
        groups, **options
    )


def build_schedule(cfg: CfgNode, total: int) -> Callable[[int], float]:
    solver, warmup = cfg.SOLVER, cfg.SOLVER.WARMUP_ITERS
    if warmup < 0:
        warmup = 0 if cfg.MODEL.WEIGHTS else int(solver.WARMUP_SHARE * total)
    if warmup > total:
        raise UserError(f"SOLVER.WARMUP_ITERS is {warmup}, but the run has only {total} steps.")

    def learning_rate(step: int) -> float:
        if step < warmup:
            return solver.BASE_LR * (step + 1) / warmup
        if solver.LR_SCHEDULER_NAME == "WarmupMultiStepLR":
            return solver.BASE_LR * solver.GAMMA ** sum(step >= drop for drop in solver.STEPS)
        quarter = math.cos(math.pi / 2 * (step - warmup) / (total - warmup))
        return solver.BASE_LR * (
            quarter if solver.LR_SCHEDULER_NAME == "QuarterCosine" else quarter**2
        )

    return learning_rate
