"""The element types. Each is also a conversion: T.float16(x)."""

from ..capture.values import DType

dtype = DType

bool = DType("bool")
int8, int16, int32, int64 = DType("int8"), DType("int16"), DType("int32"), DType("int64")
uint8, uint16, uint32, uint64 = DType("uint8"), DType("uint16"), DType("uint32"), DType("uint64")
float8_e4m3fn, float8_e5m2 = DType("float8_e4m3fn"), DType("float8_e5m2")
float4_e2m1fn, int4, uint4 = DType("float4_e2m1fn"), DType("int4"), DType("uint4")
float16, bfloat16, float32, float64 = DType("float16"), DType("bfloat16"), DType("float32"), DType("float64")

short, int, long, uint = int16, int32, int64, uint32
float8_e4m3, half, float, tfloat32, double = float8_e4m3fn, float16, float32, float32, float64


def determine_fp8_type(fp8_format: str = "e4m3") -> DType:
    return DType(f"float8_{fp8_format}")


def determine_torch_fp8_type(fp8_format: str = "e4m3") -> object:
    return determine_fp8_type(fp8_format).as_torch()


class _NamesOfTorchTypes(dict[object, str]):
    __missing__ = staticmethod(DType)


_TORCH_DTYPE_TO_STR = _NamesOfTorchTypes()
