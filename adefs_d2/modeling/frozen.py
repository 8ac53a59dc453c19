"""Runs a frozen network as fast as its device can: compiled on a CPU, in half precision on a GPU.

The torch module stays the only definition. It is traced once, and the result is cached.
"""

import hashlib
import inspect
import logging
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from adefs_d2.common.runtime import Graph, cache_key, chosen_runtime, fastest_precision, openvino

logger = logging.getLogger(__name__)
LEAST_WEIGHTS = 5_000_000  # a smaller network would not earn back the seconds that compiling takes
TOLERANCE = {"f32": 1e-3, "bf16": 0.1}  # of the outputs' relative error, before a graph is trusted

Function = Callable[..., Sequence[Tensor]]
Inputs = Sequence[Tensor]
# Outside the modules, which must stay fit for copying. None stands for a network that failed.
_graphs: WeakKeyDictionary[nn.Module, tuple[object, Graph | None]] = WeakKeyDictionary()
_compiling = threading.RLock()


def gpu_precision(device: torch.device) -> torch.dtype:
    """The half precision that suits this GPU, unless ADEFS_RUNTIME is fp32."""
    if chosen_runtime() == "fp32":
        return torch.float32
    return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16


def run_frozen(
    network: nn.Module, function: Function, images: Tensor, trial_sizes: Sequence[tuple[int, int]]
) -> Sequence[Tensor]:
    """`function(images)`, which uses no weights but the network's, for (N, 3, H, W) floats.

    The weights may be in half precision. They are widened only if torch has to use them.

    Args:
        trial_sizes: one height and width to trace at, and one to check the result at. A side that
            is the same in both stays fixed.
    """
    is_compilable = images.device.type == "cpu" and not images.requires_grad
    if is_compilable and (graph := compiled(network, function, trial_sizes)):
        # One at a time: that fits the CPU's cache, and no image's result depends on the others.
        rows = [graph(image[None].float().numpy()) for image in images]
        return [torch.cat(list(map(torch.from_numpy, own))) for own in zip(*rows, strict=True)]
    if any(weight.dtype == torch.half for weight in network.parameters()):
        network.float()
    if not images.is_cuda or torch.is_autocast_enabled("cuda") or not _may_accelerate(network):
        return function(images)
    precision = gpu_precision(images.device)
    with torch.autocast("cuda", precision, precision != torch.float32):
        return [output.float() for output in function(images)]


def widen_except(module: nn.Module, compiled_parts: Sequence[str]) -> None:
    """From a file's half precision to single, but for weights whose names hold one of these.

    Those go through `run_frozen`, and take no memory as long as they stay in their file.
    """
    for name, weight in module.state_dict(keep_vars=True).items():
        if weight.dtype == torch.half and not any(part in name for part in compiled_parts):
            weight.data = weight.data.float()


def compiled(
    network: nn.Module, function: Function, trial_sizes: Sequence[tuple[int, int]]
) -> Graph | None:
    """The graph of a network on the CPU, from memory or the cache if its weights are the same."""
    if chosen_runtime() == "torch" or not _may_accelerate(network):
        return None
    precision, threads = fastest_precision(), torch.get_num_threads()
    weights = [*network.parameters(), *network.buffers()]
    state = precision, [(weight.data_ptr(), weight._version) for weight in weights]
    with _compiling:
        if network not in _graphs or _graphs[network][0] != state:
            key = graph_key(network, trial_sizes)
            if not (graph := Graph.load(key, precision, threads)):
                noise = torch.Generator().manual_seed(0)
                trials = [[255 * torch.rand(1, 3, *size, generator=noise)] for size in trial_sizes]
                if graph := trace(network, function, trials, precision):
                    graph.store(key)
                    # The stored one does not hold on to a second copy of the weights.
                    graph = Graph.load(key, precision, threads) or graph
            _graphs[network] = state, graph
        return _graphs[network][1]


def release_memory(*modules: nn.Module) -> None:
    """Drops the graphs of their networks, which the next call takes from the cache again."""
    for module in modules:
        for part in module.modules():
            if _graphs.get(part, (None, None))[1]:
                _graphs.pop(part)


def graph_key(network: nn.Module, trial_sizes: Sequence[tuple[int, int]]) -> str:
    """Names the network's graph in the cache."""
    digest = hashlib.sha256()
    for tensor in network.state_dict().values():
        digest.update(tensor.contiguous().numpy())
    kinds = {type(module) for module in network.modules()}
    files = {Path(name) for kind in kinds if (name := _source_file(kind))}
    return cache_key(repr(network), digest.hexdigest(), trial_sizes, files=files)


def trace(
    network: nn.Module, function: Function, trials: Sequence[Inputs], precision: str
) -> Graph | None:
    """Traces the first trial. None, with a warning, unless the graph equals torch on the second."""
    (traced_on, checked_on), ov = trials, openvino()
    from openvino.frontend.pytorch.ts_decoder import TorchScriptPythonDecoder

    try:
        with torch.no_grad(), _widened(network), _quietly():
            script = torch.jit.trace(_Call(network, function), tuple(traced_on), check_trace=False)
            decoder = TorchScriptPythonDecoder(script, example_input=tuple(traced_on))
            frontend = ov.frontend.FrontEndManager().load_by_framework("pytorch")
            model = frontend.convert(frontend.load(decoder))
            shapes = [
                [n if n == m else -1 for n, m in zip(first.shape, second.shape, strict=True)]
                for first, second in zip(traced_on, checked_on, strict=True)
            ]
            model.reshape(dict(enumerate(map(ov.PartialShape, shapes))))
            graph = Graph.compile(model, precision, torch.get_num_threads())
            outputs = graph(*(item.numpy() for item in checked_on))
            for output, expected in zip(outputs, function(*checked_on), strict=True):
                error = (torch.from_numpy(output) - expected).norm()
                if not error <= TOLERANCE[precision] * expected.norm() + 1e-6:
                    raise ValueError("its answers differ from torch's")
    except Exception as error:  # the tracer and the converter raise many unrelated kinds
        reason = " ".join(str(error).split())
        name = function.__qualname__
        logger.warning("%s runs in torch, since OpenVINO cannot run it: %.200s", name, reason)
        return None
    return graph


@contextmanager
def _quietly() -> Iterator[None]:
    """The tracer reads every attribute of every module, and some of them complain."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


@contextmanager
def _widened(network: nn.Module) -> Iterator[None]:
    weights = [*network.parameters(), *network.buffers()]
    narrow = [(weight, weight.data) for weight in weights if weight.dtype == torch.half]
    for weight, values in narrow:
        weight.data = values.float()
    try:
        yield
    finally:
        for weight, values in narrow:
            weight.data = values


class _Call(nn.Module):
    """The tracer takes weights only from the submodules of what it is given."""

    def __init__(self, network: nn.Module, function: Function) -> None:
        super().__init__()
        self.network, self.function, self.training = network, function, False

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.function(*inputs))


def _may_accelerate(network: nn.Module) -> bool:
    if network.training or torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    weights = list(network.parameters())
    return (
        not any(weight.requires_grad for weight in weights)
        and sum(weight.numel() for weight in weights) >= LEAST_WEIGHTS
        # A graph would not call them.
        and not any(part._forward_hooks or part._forward_pre_hooks for part in network.modules())
    )


def _source_file(kind: type) -> str | None:
    """A plugin's layers can change without any library's doing so."""
    name = inspect.unwrap(kind.forward).__code__.co_filename  # type: ignore[attr-defined]
    return name if Path(name).is_file() else None
