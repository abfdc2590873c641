"""Element types, and the ways in which a cast between two of them can round and overflow."""

from dataclasses import dataclass, replace
from enum import Enum

from egraph.errors import InputError, did_you_mean


class DType(Enum):
    """An element type. Those that are not `is_numeric` are carried through, never converted."""

    BOOL = "bool", 8
    I4 = "i4", 4
    U4 = "u4", 4
    I8 = "i8", 8
    U8 = "u8", 8
    I16 = "i16", 16
    U16 = "u16", 16
    I32 = "i32", 32
    U32 = "u32", 32
    I48 = "i48", 48
    I64 = "i64", 64
    U64 = "u64", 64
    F4E2M1 = "f4e2m1", 4
    F8E4M3FN = "f8e4m3fn", 8
    F8E4M3FNUZ = "f8e4m3fnuz", 8
    F8E5M2 = "f8e5m2", 8
    F8E5M2FNUZ = "f8e5m2fnuz", 8
    F16 = "f16", 16
    BF16 = "bf16", 16
    F32 = "f32", 32
    F64 = "f64", 64

    I2 = "i2", 2, False
    U2 = "u2", 2, False
    F6E2M3 = "f6e2m3", 6, False
    F6E3M2 = "f6e3m2", 6, False
    F8E8M0 = "f8e8m0", 8, False
    C64 = "c64", 64, False
    C128 = "c128", 128, False
    STRING = "string", 64, False
    #: Not a plain tensor (a sequence, a shape, a block-scaled type), or of a type that is unknown.
    OPAQUE = "opaque", 32, False

    def __init__(self, label: str, bits: int, is_numeric: bool = True) -> None:
        self.label = label
        self.bits = bits
        self.is_numeric = is_numeric
        self.is_integer = is_numeric and label[0] in "iu"
        self.is_float = is_numeric and label.startswith(("f", "bf"))
        self.is_signed = self.is_float or label[0] == "i"

    # Enum hashes the member's name in Python, and dtypes key every hot table.
    __hash__ = object.__hash__

    def __str__(self) -> str:
        return self.label

    __repr__ = __str__

    @staticmethod
    def parse(text: str) -> "DType":
        """The dtype called `text`, in any letter case: `f16`, `fp16` and `float16` all work."""
        name = text.strip().lower()
        if name not in _BY_NAME:
            raise InputError(f"unknown dtype {text!r}.{did_you_mean(name, _BY_NAME)}")
        return _BY_NAME[name]


NUMERIC = tuple(dtype for dtype in DType if dtype.is_numeric)

_LONG_PREFIXES = {"bf": ("bfloat",), "f": ("fp", "float"), "i": ("int",), "u": ("uint", "ui")}
_BY_NAME = {
    long + dtype.label.removeprefix(short): dtype
    for dtype in DType
    for short, prefixes in _LONG_PREFIXES.items()
    if dtype.label.startswith(short)
    for long in prefixes
} | {dtype.label: dtype for dtype in DType}


@dataclass(frozen=True, slots=True)
class CastMode:
    """Where formats disagree on casts. In all, floats round to nearest even and integers wrap."""

    #: Float to integer rounds to nearest even. Otherwise it truncates.
    rounds_to_integer: bool
    #: Float to integer clamps to the integer's range. Otherwise an overflow is undefined.
    clamps_to_integer: bool
    #: Runtimes round to a float narrower than f32 by way of f32, where the specification rounds
    #: once. A result on which the two readings differ is neither folded nor rewritten.
    may_round_twice: bool
    #: An overflow or an infinity gives an fp8 type's largest value, not NaN or infinity.
    saturates_fp8: bool = False


ONNX_CAST = CastMode(rounds_to_integer=False, clamps_to_integer=False, may_round_twice=True)
ONNX_SATURATING_CAST = replace(ONNX_CAST, saturates_fp8=True)
TORCH_CAST = CastMode(rounds_to_integer=False, clamps_to_integer=False, may_round_twice=True)
TOSA_CAST = CastMode(rounds_to_integer=True, clamps_to_integer=True, may_round_twice=False)
