"""Vectors of one register for numba kernels that serve both precisions, written with ordinary arithmetic.

Addresses are flat offsets into C-contiguous arrays and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from notes_hpc.numerics.simd import LANES, intrinsic

VECTOR_BYTES = 8 * LANES


class _Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype, self.count = dtype, 8 * VECTOR_BYTES // dtype.bitwidth
        self.ir = ir.VectorType(ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType(), self.count)
        super().__init__(name=f"lanes({dtype})")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Any) -> None:
        super().__init__(manager, lanes, lanes.ir)  # type: ignore[no-untyped-call]


def _pointer(context: Any, builder: Any, array: Any, arguments: Any) -> Any:
    data = context.make_array(array)(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _Lanes(array.dtype).ir.as_pointer())


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """Return the vector that starts at a flat offset of an array."""
    lanes = _Lanes(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, array, arguments), typ=lanes.ir, align=4)

    return lanes(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write a vector at a flat offset of an array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _pointer(context, builder, array, arguments), align=4)

    return types.none(array, types.intp, _Lanes(array.dtype)), generate


@intrinsic
def magnitude(_: Any, vector: Any) -> Any:
    """Return the absolute value of each lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = f"llvm.fabs.v{vector.count}f{vector.dtype.bitwidth}"
        function = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector.ir, [vector.ir]), name
        )
        return builder.call(function, arguments)

    return vector(vector), generate


@intrinsic
def shifted(_: Any, earlier: Any, vector: Any) -> Any:
    """Move a vector up by one lane, and fill its first lane with the last of `earlier`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        places = list(range(vector.count - 1, 2 * vector.count - 1))
        return builder.shuffle_vector(*arguments, ir.VectorType(ir.IntType(32), vector.count)(places))

    return vector(vector, vector), generate


def _define(operation: Callable[..., Any], instruction: str) -> None:
    """Let an operator take two vectors, or a number and then a vector."""

    @intrinsic
    def apply(_: Any, first: Any, second: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            a, b = arguments
            if first != second:
                index = ir.IntType(32)
                a = builder.insert_element(second.ir(None), a, index(0))
                a = builder.shuffle_vector(a, a, ir.VectorType(index, second.count)(None))
            return getattr(builder, instruction)(a, b, flags=["contract"])

        return second(second if first == second else second.dtype, second), generate

    @overload(operation, strict=False)  # a strict one would want the same annotations on the lambda
    def typed(first: Any, second: Any) -> Any:
        if isinstance(second, _Lanes) and (first == second or isinstance(first, types.Float)):
            return lambda first, second: apply(first, second)
        return None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
