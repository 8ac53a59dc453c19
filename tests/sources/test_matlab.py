import numpy as np
import pytest
from scipy.io import savemat

from adefs_d2.common.errors import UserError
from adefs_d2.sources import matlab


def test_large_fields_are_skipped_and_the_others_are_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(matlab, "_LARGE_FIELD_BYTES", 5000)
    fields = {"before": "abc", "large": np.zeros((999, 99)), "after": [1, 2, 3]}
    savemat(path := tmp_path / "a.mat", {"x": fields}, do_compression=True)
    found = matlab.read_variable(path, "x", skip_large_fields=True)
    assert (found["before"], found["large"].size, list(found["after"])) == ("abc", 0, [1, 2, 3])
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(UserError, match="damaged"):
        matlab.read_variable(path, "x", skip_large_fields=True)
