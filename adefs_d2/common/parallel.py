"""Work in a pool, a bounded way ahead of the code that uses its results."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import TypeVar

DECODERS = min(8, os.cpu_count() or 1)  # threads
Job = TypeVar("Job")
Result = TypeVar("Result")


def map_ahead(
    pool: Executor, work: Callable[[Job], Result], jobs: Iterable[Job], ahead: int
) -> Iterator[tuple[Job, Result]]:
    """Each job with its result, in order. `Executor.map` would take all the jobs at once."""
    running: deque[tuple[Job, Future[Result]]] = deque()
    for job in jobs:
        running.append((job, pool.submit(work, job)))
        if len(running) > ahead:
            oldest, future = running.popleft()
            yield oldest, future.result()
    while running:
        oldest, future = running.popleft()
        yield oldest, future.result()
