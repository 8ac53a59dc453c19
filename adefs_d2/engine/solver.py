"""The optimiser, and the learning rate as a function of the step."""

import math
from collections.abc import Callable

import torch
from detectron2.config import CfgNode

from adefs_d2.common.errors import UserError
from adefs_d2.modeling import RegionClassifier


def build_optimizer(cfg: CfgNode, model: RegionClassifier) -> torch.optim.Optimizer:
    """Each group's "factor" multiplies the schedule's learning rate."""
    solver = cfg.SOLVER
    trunk: list[torch.Tensor] = []
    heads: list[torch.Tensor] = []
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            (trunk if name.startswith("backbone.") else heads).append(parameter)
    if not trunk + heads:
        raise UserError("The trunk is frozen and the heads have no weights: nothing would train.")
    heads_settings = cfg.MODEL.ROI_HEADS
    trains_mask = "pooling_mask" in model.all_sources or heads_settings.ALL_LOSSES_TRAIN_MASK
    if heads_settings.POOLING == "mask" and not trains_mask:
        raise UserError("MODEL.ROI_HEADS.POOLING mask needs pooling_mask in SUPERVISION.SOURCES.")
    groups = [{"params": trunk, "factor": solver.TRUNK_LR_FACTOR}, {"params": heads, "factor": 1.0}]
    # The fused kernels take the fp16 loss scale on the device, without a wait for the host.
    options = {"weight_decay": solver.WEIGHT_DECAY, "fused": model.device.type == "cuda" or None}
    if solver.OPTIMIZER == "sgd":
        optimizer = torch.optim.SGD(groups, momentum=solver.MOMENTUM, **options)
        # If the scaler skips step 0, the fused kernel would leave its new buffers uninitialised.
        for weight in trunk + heads if solver.MOMENTUM else []:
            optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
        return optimizer
    return (torch.optim.Adam if solver.OPTIMIZER == "adam" else torch.optim.AdamW)(
        groups, **options
    )


def load_optimizer_state(optimizer: torch.optim.Optimizer, stored: dict) -> None:
    """Take the moments, but not the stored options: those suited the device that it ran on."""
    own = optimizer.state_dict()
    optimizer.load_state_dict(own | {"state": own["state"] | stored["state"]})


def build_schedule(cfg: CfgNode, total: int, *, continues: bool) -> Callable[[int], float]:
    """By default there is a warm-up, unless the run `continues` from a trained model."""
    solver, warmup = cfg.SOLVER, cfg.SOLVER.WARMUP_ITERS
    if warmup < 0:
        warmup = 0 if continues else int(solver.WARMUP_SHARE * total)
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
