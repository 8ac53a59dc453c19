"""Divides photos among copies of a model, one on each device."""

import re
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, takewhile
from typing import Generic, TypeVar

from adefs_d2.common.errors import UserError
from adefs_d2.common.parallel import map_ahead
from adefs_d2.sources import LabelledImage

Model = TypeVar("Model")
Result = TypeVar("Result")
Work = Callable[[Iterable[LabelledImage]], Iterator[Result]]
MAX_CHUNK = 64  # photos that a replica takes at once: a GPU's batch, if each has one box


class Replicas(Generic[Model]):
    """Loads `first` now, and each further replica when there is a photo for it."""

    def __init__(self, load: Callable[[str | None], Model], device: str | None) -> None:
        """`device` is one, or a list with commas. None and "cuda" stand for every GPU."""
        devices = _listed(device) if device and "," in device else [device]
        self._load, self.first = load, load(devices[0])
        self.devices = (_every_gpu() or devices) if device in (None, "cuda") else devices

    def spread(
        self, prepare: Callable[[Model], Work[Result]], photos_to_batch: int = 1
    ) -> Work[Result]:
        """The work that `prepare` gives for one replica, done by all, with results in order.

        Args:
            photos_to_batch: how many there will be, if a replica is faster on several at once.
        """
        first = prepare(self.first)
        if len(self.devices) == 1:
            return first
        size = max(1, min(MAX_CHUNK, photos_to_batch // len(self.devices)))
        others = self.devices[1:]
        loaders = [lambda: first, *(lambda d=d: prepare(self._load(d)) for d in others)]
        return lambda images: _in_threads(zip(self.devices, loaders, strict=True), images, size)


def _in_threads(
    replicas: Iterable[tuple[str | None, Callable[[], Work[Result]]]],
    images: Iterable[LabelledImage],
    chunk_size: int,
) -> Iterator[Result]:
    """Whichever replica is free takes the next chunk, so a slow one holds the others up little."""
    unused, own = deque(replicas), threading.local()
    loading, stopped = threading.Lock(), threading.Event()

    def run(chunk: list[LabelledImage]) -> list[Result]:
        if not hasattr(own, "work"):
            with loading:  # building a model changes state that all threads share
                if stopped.is_set():
                    return []
                device, load = unused[0]
                _make_current(device)
                own.work = load()
                unused.popleft()
        return list(takewhile(lambda _: not stopped.is_set(), own.work(chunk)))

    remaining, count = iter(images), len(unused)
    chunks = iter(lambda: list(islice(remaining, chunk_size)), [])
    pool = ThreadPoolExecutor(count)
    try:
        for _, results in map_ahead(pool, run, chunks, 2 * count):
            yield from results
    finally:  # after an error or Ctrl-C, each replica ends with its current photo
        stopped.set()
        pool.shutdown(cancel_futures=True)


def _listed(text: str) -> list[str | None]:
    """Checked now, since a replica may be loaded much later."""
    names = [name.strip() for name in text.split(",")]
    for name in names:
        if not re.fullmatch(r"cpu|cuda:\d+", name):
            raise UserError(f"--device {text}: each must be cpu or cuda:N, not {name!r}.")
        if name != "cpu":
            import torch

            if name not in _every_gpu():
                seen = torch.cuda.device_count()
                raise UserError(f"--device: this machine lacks {name} (visible GPUs: {seen}).")
    return [*names]


def _every_gpu() -> list[str | None]:
    torch = sys.modules.get("torch")  # a model that loaded without it is on no GPU
    count = torch.cuda.device_count() if torch and torch.cuda.is_available() else 0
    return [f"cuda:{index}" for index in range(count)]


def _make_current(device: str | None) -> None:
    """A new thread starts on the first GPU, which may be another job's."""
    if device and device.startswith("cuda:"):
        import torch

        torch.cuda.set_device(device)
