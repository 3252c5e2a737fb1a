"""The one way that hot loops are compiled. Importing this imports numba, which takes a while."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """``numba.njit``, cached on disk wherever there is a place to write."""

    def compile_lazily(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:  # both the install folder and the home folder are read-only
            return numba.njit(nogil=True, **options)(function)

    return compile_lazily
