"""How compiled kernels are declared.

numba's own `parallel=True` is not safe under threads or after a fork, so kernels are serial, release
the interpreter lock, and are spread over the cores by `parallel.each`. They check no bounds: whatever
they index with must have been checked first.
"""

from collections.abc import Callable
from typing import TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., object])


def kernel(function: Function) -> Function:
    return cast(Function, numba.njit(nogil=True, cache=True, error_model="numpy")(function))
