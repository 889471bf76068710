"""A vector type of 16 floats for Numba. LLVM does not vectorize a loop that short, which is five times slower."""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import models, register_model

SIMD_LANE_COUNT = 16
intrinsic: Any = extending.intrinsic  # its stub counts the typing context among a caller's arguments
_LLVM_VECTOR = ir.VectorType(ir.FloatType(), SIMD_LANE_COUNT)
_LLVM_INDEX = ir.IntType(32)
_LLVM_SHUFFLE_MASK = ir.VectorType(_LLVM_INDEX, SIMD_LANE_COUNT)


class _FloatVectorType(types.Type):
    pass


_NUMBA_VECTOR = _FloatVectorType("float_vector")
register_model(_FloatVectorType)(lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _LLVM_VECTOR))


def _emit_vector_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _LLVM_VECTOR.as_pointer())


@intrinsic
def load_vector(_: Any, array: Any, offset: Any) -> Any:
    """Load the vector at `offset` of the flat float32 `array`, without a bounds check."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_emit_vector_pointer(context, builder, signature, arguments), align=4)

    return _NUMBA_VECTOR(array, types.intp), emit_code


@intrinsic
def store_vector(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _emit_vector_pointer(context, builder, signature, arguments), align=4)

    return types.none(array, types.intp, vector), emit_code


@intrinsic
def multiply_vectors(_: Any, first: Any, second: Any) -> Any:
    return _NUMBA_VECTOR(first, second), lambda context, builder, signature, arguments: builder.fmul(*arguments)


@intrinsic
def add_scaled_vector(_: Any, first: Any, second: Any, scale: Any) -> Any:
    """Return `first` + `second` × `scale`, where `scale` is a scalar."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        scale_in_first_lane = builder.insert_element(_LLVM_VECTOR(None), arguments[2], _LLVM_INDEX(0))
        broadcast_scale = builder.shuffle_vector(scale_in_first_lane, scale_in_first_lane, _LLVM_SHUFFLE_MASK(None))
        return builder.fadd(arguments[0], builder.fmul(arguments[1], broadcast_scale))

    return _NUMBA_VECTOR(first, second, types.float32), emit_code


@intrinsic
def compute_dot_product(_: Any, first: Any, second: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums = builder.fmul(*arguments)
        for stride in (8, 4, 2, 1):
            mask = _LLVM_SHUFFLE_MASK([lane ^ stride for lane in range(SIMD_LANE_COUNT)])
            sums = builder.fadd(sums, builder.shuffle_vector(sums, sums, mask))
        return builder.extract_element(sums, _LLVM_INDEX(0))

    return types.float32(first, second), emit_code
