"""Batches for training and for evaluation, divided between processes."""

import signal
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from torch.utils.data import DataLoader, Dataset

from adefs_d2.common.errors import UserError
from adefs_d2.common.seeds import derive_seed
from adefs_d2.data.batch import Batch, collate
from adefs_d2.data.datasets import RegionDataset
from adefs_d2.data.mapper import RegionMapper
from adefs_d2.data.samplers import Sampler

REGIONS_PER_TEST_BATCH = 32
T = TypeVar("T")


@dataclass
class _Batches(Dataset):
    dataset: RegionDataset
    mapper: RegionMapper
    sampler: Sampler
    multiple: int
    seed: int
    share: tuple[int, int] = (0, 1)  # this process's rank, and the number that divide a batch

    def __getitem__(self, step: int) -> Batch | UserError:
        indices = self.sampler(step)
        places = np.array_split(np.arange(len(indices)), self.share[1])[self.share[0]]
        try:
            inputs = [
                view
                for place in places.tolist()
                for view in self.mapper(
                    self.dataset[indices[place]], derive_seed(self.seed, step, place)
                )
            ]
        except UserError as error:
            return error  # raised in a worker, it would come back wrapped in a traceback
        return collate(inputs, self.multiple)


class Loader:
    """The batches of these steps, made in DATALOADER.NUM_WORKERS processes."""

    def __init__(self, batches: _Batches, steps: Sequence[int], cfg: CfgNode) -> None:
        workers = min(cfg.DATALOADER.NUM_WORKERS, len(steps))
        self._loader = DataLoader(
            batches,
            batch_size=None,
            sampler=steps,
            num_workers=workers,
            multiprocessing_context="fork" if workers else None,
            worker_init_fn=_leave_signals_to_parent,
            pin_memory=cfg.MODEL.DEVICE.startswith("cuda"),
            generator=torch.Generator(),  # or it would draw from the global random state
        )

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Batch]:
        batches = iter(self._loader)
        try:
            for batch in batches:
                if isinstance(batch, UserError):
                    raise batch
                yield batch
        except BaseException as error:
            traceback.clear_frames(error.__traceback__)  # they would keep the iterator alive
            raise
        finally:
            # This stops the workers. They ignore SIGTERM, so the clean-up at exit would hang.
            del batches


def _leave_signals_to_parent(_worker: int) -> None:
    """Schedulers signal every process of a job, and the parent needs its workers to save."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


def training_loader(
    cfg: CfgNode,
    dataset: RegionDataset,
    mapper: RegionMapper,
    sampler: Sampler,
    steps: range,
    multiple: int,
) -> Loader:
    """This process's share of each step's batch."""
    share = comm.get_rank(), comm.get_world_size()
    return Loader(_Batches(dataset, mapper, sampler, multiple, cfg.SEED, share), steps, cfg)


def evaluation_loader(
    cfg: CfgNode, dataset: RegionDataset, mapper: RegionMapper, multiple: int
) -> Loader:
    """Whole images go one at a time: padding to a neighbour's size would change features."""
    size = REGIONS_PER_TEST_BATCH if mapper.framing.by_region else 1
    steps = range(comm.get_rank(), -(-len(dataset) // size), comm.get_world_size())

    def in_order(step: int) -> np.ndarray:
        return np.arange(step * size, min(len(dataset), (step + 1) * size))

    return Loader(_Batches(dataset, mapper, in_order, multiple, seed=0), steps, cfg)


def from_every_process(work: Callable[[], T]) -> list[T]:
    """Each process's result. If one of them fails, all do, and none waits for the others."""
    try:
        own: T | UserError = work()
    except Exception as error:
        comm.all_gather(error if isinstance(error, UserError) else UserError(repr(error)))
        raise
    results = comm.all_gather(own)
    for result in results:
        if isinstance(result, UserError):
            raise result
    return results
