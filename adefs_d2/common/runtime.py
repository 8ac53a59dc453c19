"""Graphs that OpenVINO has compiled for this CPU, and their cache. None of it needs torch."""

import mmap
import os
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import numpy as np

from adefs_d2.common.caches import mark_as_used, trim
from adefs_d2.common.errors import UserError
from adefs_d2.common.files import cache_folder, sha256, write_bytes

RUNTIMES = ("auto", "fp32", "torch")
CACHE_LIMIT = 4e9  # bytes
LIBRARIES = ("torch", "timm", "transformers", "openvino")


def chosen_runtime() -> str:
    """The environment variable ADEFS_RUNTIME."""
    if (name := os.environ.get("ADEFS_RUNTIME") or "auto") not in RUNTIMES:
        raise UserError(f"ADEFS_RUNTIME must be one of {', '.join(RUNTIMES)}, not {name!r}.")
    return name


def fastest_precision() -> str:
    """OpenVINO's name for it. Its own choice on ARM, f16, is too narrow for some networks."""
    has_bf16 = "BF16" in _about_cpu("OPTIMIZATION_CAPABILITIES")
    return "bf16" if has_bf16 and chosen_runtime() == "auto" else "f32"


def usable_threads() -> int:
    """OMP_NUM_THREADS, which torch also follows, or else the processors that we may use."""
    chosen = os.environ.get("OMP_NUM_THREADS", "")
    most = _about_cpu("RANGE_FOR_STREAMS")[1]
    return min(int(chosen) or most, most) if chosen.isdecimal() else most


def openvino() -> Any:
    """The module. Importing it would report to its makers, unless their reporter is hidden."""
    hides = "openvino_telemetry" not in sys.modules
    if hides:
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    try:
        import openvino
    finally:
        if hides:
            del sys.modules["openvino_telemetry"]
    return openvino


def cache_key(*facts: object, files: Iterable[Path] = ()) -> str:
    """Changes with `facts` and `files`, and with the CPU, the precision and any code in use."""
    names = "FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES"
    machine = [_about_cpu(name) for name in names]
    everything = facts, _stamps(files), _installed_code(), machine, fastest_precision()
    return sha256(repr(everything).encode())[:32]


def read_entry(key: str) -> mmap.mmap | None:
    """The bytes that `write_entry` kept, mapped from their file."""
    with suppress(UserError, OSError, ValueError), (path := _entry(key)).open("rb") as stream:
        mark_as_used(path)
        return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_COPY)  # OpenVINO wants it writable
    return None


def write_entry(key: str, content: bytes | memoryview) -> None:
    """Without a usable cache, the next run only has to compile again."""
    with suppress(UserError, OSError):
        write_bytes(path := _entry(key), content)
        trim(path.parent.glob("*.compiled"), CACHE_LIMIT)


class Graph:
    """A function of arrays, which several threads may call at once."""

    def __init__(self, compiled: Any, stored: mmap.mmap | None = None) -> None:
        self.compiled, self._stored, self._own = compiled, stored, threading.local()

    @classmethod
    def compile(cls, model: Any, precision: str, threads: int) -> Self:
        """From an `openvino.Model`."""
        return cls(_core().compile_model(model, "CPU", _settings(precision, threads, 1)))

    @classmethod
    def load(cls, key: str, precision: str, threads: int, streams: int = 1) -> Self | None:
        """What `store` kept, if it is still whole. `streams` calls at once share the threads."""
        if (content := read_entry(key)) is not None:
            settings = _settings(precision, threads, streams)
            with suppress(RuntimeError):
                blob = openvino().Tensor(np.frombuffer(content, np.uint8), shared_memory=True)
                return cls(_core().import_model(blob, "CPU", settings), content)
        return None

    def store(self, key: str) -> None:
        write_entry(key, self.compiled.export_model().getbuffer())

    def __call__(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        if is_first := not hasattr(self._own, "request"):
            self._own.request = self.compiled.create_infer_request()
        arrays = [np.ascontiguousarray(item) for item in inputs]
        outputs = self._own.request.infer(arrays, share_inputs=True).to_tuple()
        if is_first and self._stored is not None:  # OpenVINO now has its own copy of most weights
            self._stored.madvise(mmap.MADV_DONTNEED)
        return outputs


def _settings(precision: str, threads: int, streams: int) -> dict[str, Any]:
    return {
        "INFERENCE_PRECISION_HINT": precision,
        "INFERENCE_NUM_THREADS": threads,
        "NUM_STREAMS": str(streams),
        "ENABLE_CPU_PINNING": False,  # or several processes, such as shards, take the same cores
    }


@cache
def _core() -> Any:
    return openvino().Core()


@cache
def _about_cpu(name: str) -> Any:
    return _core().get_property("CPU", name)


def _entry(key: str) -> Path:
    return cache_folder() / "compiled" / f"{key}.compiled"


@cache
def _installed_code() -> list[tuple[str, int, int]]:
    libraries = [Path(spec.origin) for spec in map(find_spec, LIBRARIES) if spec and spec.origin]
    return _stamps([*Path(__file__).parents[1].rglob("*.py"), *libraries])


def _stamps(files: Iterable[Path]) -> list[tuple[str, int, int]]:
    return sorted((str(path), (own := path.stat()).st_size, own.st_mtime_ns) for path in files)
