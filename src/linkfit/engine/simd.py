"""Pointers, SIMD vectors and prefetching for Numba kernels. None can be called from Python.

LLVM vectorises plain loops by itself, but not one that also prefetches. A loop that reads memory
ahead while it computes is therefore written with these vectors, which compile for any processor.
``vector + vector``, ``vector * vector`` and ``number * vector`` work lane by lane.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

LANES = 4
"""The floats in a vector: one register with AVX, and two with NEON."""

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_INT = ir.IntType(32)


class _VectorType(types.Type):  # type: ignore[misc]
    pass


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


_vector = _VectorType("Vector")


def _instructions(result: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Turn a function that emits LLVM instructions into one that kernels can call."""

    def decorate(emit: Callable[..., Any]) -> Callable[..., Any]:
        def typed(context: Any, *kinds: Any) -> Any:
            def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
                values = [builder.extract_value(packed[0], k) for k in range(len(kinds))]
                return emit(builder, *values)

            return result(types.StarArgTuple(kinds)), generate

        typed.__name__ = emit.__name__
        return intrinsic(typed)

    return decorate


@_instructions(types.CPointer(types.float64))
def pointer_to(builder: Any, address: Any) -> Any:
    """Convert an address to a pointer to float64."""
    return builder.inttoptr(address, ir.DoubleType().as_pointer())


def _element(builder: Any, pointer: Any, index: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [index]), kind.as_pointer())


@_instructions(_vector)
def load(builder: Any, pointer: Any, index: Any) -> Any:
    """Read the vector that starts at ``pointer[index]``."""
    return builder.load(_element(builder, pointer, index, _VECTOR), align=8)


@_instructions(types.void)
def store(builder: Any, pointer: Any, index: Any, vector: Any) -> None:
    """Write a vector from ``pointer[index]`` on."""
    builder.store(vector, _element(builder, pointer, index, _VECTOR), align=8)


@_instructions(types.void)
def prefetch(builder: Any, pointer: Any, index: Any) -> None:
    """Start to fetch ``pointer[index]`` into the L2 cache. It may be past the array's end."""
    address = _element(builder, pointer, index, ir.IntType(8))
    signature = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
    function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], signature)
    reading, second_level, data = _INT(0), _INT(2), _INT(1)
    builder.call(function, [address, reading, second_level, data])


@_instructions(_vector)
def vector_of(builder: Any, *numbers: Any) -> Any:
    """Make a vector of `LANES` floats, or of one in every lane."""
    vector = _VECTOR(None)
    for lane in range(LANES):
        vector = builder.insert_element(vector, numbers[lane % len(numbers)], _INT(lane))
    return vector


@_instructions(types.float64)
def total(builder: Any, vector: Any) -> Any:
    """Sum a vector's lanes."""
    a, b, c, d = (builder.extract_element(vector, _INT(lane)) for lane in range(LANES))
    return builder.fadd(builder.fadd(a, c), builder.fadd(b, d))


@_instructions(_vector)
def _add(builder: Any, left: Any, right: Any) -> Any:
    return builder.fadd(left, right, flags=["contract"])


@_instructions(_vector)
def _multiply(builder: Any, left: Any, right: Any) -> Any:
    return builder.fmul(left, right, flags=["contract"])


@overload(operator.add)
def _vector_sum(left, right):  # type: ignore[no-untyped-def]  # Numba matches the signatures
    return (lambda left, right: _add(left, right)) if left == right == _vector else None


@overload(operator.mul)
def _vector_product(left, right):  # type: ignore[no-untyped-def]
    if right != _vector:
        return None
    if left == _vector:
        return lambda left, right: _multiply(left, right)
    return lambda left, right: _multiply(vector_of(left), right)
