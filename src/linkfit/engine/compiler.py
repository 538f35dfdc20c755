"""How the kernels are compiled."""

from collections.abc import Callable
from pathlib import Path
from typing import Any
from zlib import crc32

import numba
from numba.extending import intrinsic

Function = Callable[..., Any]

_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    # Sums may be reordered, so that they vectorise; infinities and NaNs keep their meaning.
    "fastmath": {"reassoc", "contract"},
}

# Numba notices a change in a kernel's own file, but not in the files of what it calls. So the
# name under which a kernel is kept changes with all of them.
_EDITION = crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


def kernel(function: Function) -> Function:
    """A compiled loop, kept on disk for the next process if any folder can be written."""
    function.__qualname__ += f"_{_EDITION:x}"
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # neither the package's folder nor the user's cache
        return numba.njit(**_OPTIONS)(function)


def part(function: Function) -> Function:
    """A loop that only kernels call, so that it needs no way in from Python."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def formula(function: Function) -> Function:
    """Arithmetic on single numbers for kernels to take in, done in the order written."""
    options = {**_OPTIONS, "fastmath": {"contract"}, "no_cpython_wrapper": True}
    return numba.njit(forceinline=True, **options)(function)


def _pointer(context: Any, address: Any) -> Any:
    kind = numba.types.CPointer(numba.float64)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(kind))

    return kind(address), generate


pointer: Function = intrinsic(_pointer)
"""Within a kernel, the numbers that start at an address."""
