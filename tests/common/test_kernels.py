import os
import subprocess
import sys

import pytest

PROGRAM = """
from fedfraud_common.kernels import kernel

print(kernel(lambda number: 2 * number)(21))
"""


@pytest.mark.parametrize("writable", [True, False])
def test_a_kernel_is_cached_where_it_can_be_and_runs_where_it_cannot(tmp_path, writable):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    if not writable:  # A file in each folder's place stops even the root user.
        for name in ("__pycache__", "home"):
            (tmp_path / name).touch()
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(tmp_path / "home"))
    done = subprocess.run([sys.executable, program], env=os.environ | homes, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("42\n", "")
    assert bool(list(tmp_path.rglob("*.nbc"))) == writable
