"""Opens files of weights without running code: only arrays and plain values come out."""

import pickle
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from detectron2.utils.file_io import PathManager

from adefs_d2.common.errors import UserError

# All that the pickles of Detectron2's model zoo refer to.
ARRAY_GLOBALS = {
    *(
        (f"numpy.{core}.multiarray", name)
        for core in ("core", "_core")
        for name in ("_reconstruct", "scalar")
    ),
    *((f"numpy.{core}.numeric", "_frombuffer") for core in ("core", "_core")),
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    ("collections", "OrderedDict"),
    ("_codecs", "encode"),
}
ZOO_SCHEME = "detectron2://"


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in ARRAY_GLOBALS:
            raise pickle.UnpicklingError(f"{module}.{name} is not allowed")
        return super().find_class(module, name)


def local_weights(name: str | Path) -> Path:
    """The file itself or, for a detectron2:// name, the model zoo's, downloaded once."""
    if not str(name).startswith(ZOO_SCHEME):
        if not Path(name).is_file():
            raise UserError(
                f"The checkpoint {name} does not exist. `adefs train` writes model_final.pth."
            )
        return Path(name)
    PathManager.set_logging(False)  # or iopath prints a traceback about its telemetry
    try:
        return Path(PathManager.get_local_path(str(name)))
    except OSError as error:
        raise UserError(
            f"Could not download {name}: {error}. Set MODEL.WEIGHTS to a local copy."
        ) from error


def read_weight_file(name: str | Path) -> dict[str, Any]:
    """The content of a .pth, .pkl or .safetensors file."""
    path = local_weights(name)
    try:
        if path.suffix == ".pkl":
            with path.open("rb") as stream:
                content = _ArrayUnpickler(stream, encoding="latin1").load()
        elif path.suffix == ".safetensors":
            content = safetensors.torch.load_file(path)
        else:
            content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged archive fails in many ways
        raise UserError(
            f"{path} is damaged, or holds more than arrays and plain values "
            f"({type(error).__name__})."
        ) from error
    if not isinstance(content, dict):
        raise UserError(f"{path} holds no weights by name, so adefs did not write it.")
    return content
