"""Reads a variable from a MATLAB file."""

from pathlib import Path
from typing import Any

from adefs_d2.common.errors import UserError


def read_variable(path: Path, name: str) -> Any:
    from scipy.io.matlab import loadmat

    try:
        with path.open("rb") as stream:
            return loadmat(stream, simplify_cells=True, variable_names=[name])[name]
    except FileNotFoundError:
        raise UserError(f"{path} is missing. It is part of the dataset's archive.") from None
    except Exception as error:  # SciPy's parser raises a dozen kinds
        raise UserError(f"{path} is damaged ({error!r}). Download it again.") from error
