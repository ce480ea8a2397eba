"""Explicit vectors of float64 for numba kernels, where LLVM's vectoriser keeps too little in registers.

Addresses are flat offsets into C-contiguous arrays and are not checked.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, codegen, config
from numba.extending import models, register_model

# A vector is one register of the CPU that numba compiles for, which NUMBA_CPU_NAME=generic changes.
_FEATURES = getattr(config, "CPU_FEATURES", None)
LANES = 8 if "+avx512f" in (codegen.get_host_cpu_features() if _FEATURES is None else _FEATURES) else 4

_VECTOR_IR = ir.VectorType(ir.DoubleType(), LANES)
_LANE_IR = ir.IntType(32)


intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic  # its stubs miscount the arguments


class _Vector(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float64x{LANES}")


VECTOR = _Vector()


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR_IR)  # type: ignore[no-untyped-call]


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _VECTOR_IR.as_pointer())


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """Return the vector that starts at a flat offset of an array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, arguments), typ=_VECTOR_IR, align=8)

    return VECTOR(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write a vector at a flat offset of an array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _pointer(context, builder, signature, arguments), align=8)

    return types.none(array, types.intp, VECTOR), generate


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """Return a vector with the same value in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR_IR(None), arguments[0], _LANE_IR(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_LANE_IR, LANES)(None))

    return VECTOR(types.float64), generate


def fused_multiply_add(builder: Any, a: Any, b: Any, total: Any) -> Any:
    """Emit the instruction for a b + total, for vectors of any width."""
    signature = ir.FunctionType(a.type, [a.type] * 3)
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.fmuladd.v{a.type.count}f64")
    return builder.call(function, [a, b, total])


def _binary(build: Callable[..., Any]) -> Any:
    @intrinsic
    def operation(_: Any, a: Any, b: Any) -> Any:
        return VECTOR(VECTOR, VECTOR), lambda context, builder, signature, values: build(builder, *values)

    return operation


@intrinsic
def subtract_product(_: Any, total: Any, a: Any, b: Any) -> Any:
    """Return total - a b, lane by lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total, a, b = arguments
        return fused_multiply_add(builder, builder.fneg(a), b, total)

    return VECTOR(VECTOR, VECTOR, VECTOR), generate


add = _binary(ir.IRBuilder.fadd)
multiply = _binary(ir.IRBuilder.fmul)
