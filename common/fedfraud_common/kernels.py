"""How compiled kernels are declared.

numba's own `parallel=True` is not safe under threads or after a fork, so kernels are serial, release
the interpreter lock, and are spread over the cores by `parallel.each`. They check no bounds: whatever
they index with must have been checked first.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., object])


def kernel(function: Function) -> Function:
    """The function, compiled on its first call, and cached on disk if there is a folder to write to."""
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # Read-only code and no home folder, as under a service account.
        compiled.enable_caching()
    return cast(Function, compiled)
