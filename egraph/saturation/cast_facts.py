"""What the rules need to know of casts, worked out from the one model of cast semantics."""

from collections.abc import Collection, Iterable
from functools import cache, lru_cache

from egraph.ir import NUMERIC, CastMode, DType, Op
from egraph.numerics.chains import chain_is_direct, keeps
from egraph.numerics.float_formats import Special
from egraph.numerics.values import MEMO_SIZE, ValueSet
from egraph.saturation.vocabulary import DTYPE_NUMBERS, DTYPES, Rows, conversion_of
from egraph.targets import Target
from egraph.targets.menu import Menu, cast_signature
from rules.language import SATURATING


@lru_cache(MEMO_SIZE)
def holders_of(values: ValueSet, plain: CastMode) -> int:
    """The bits of `rules.language.holders`."""
    bits = 0
    for dtype in NUMERIC:
        number = DTYPE_NUMBERS[dtype]
        bits |= (dtype in values.holders) << number
        if dtype.is_integer:
            bits |= (values <= _range_of(dtype)) << number + SATURATING
        elif dtype.is_float and dtype.bits == 8:
            saturating = conversion_of(number + SATURATING, plain)
            bits |= keeps(values, dtype, *saturating) << number + SATURATING
    return bits


@cache
def dtype_holders(dtype: DType, plain: CastMode) -> int:
    return holders_of(ValueSet.of(dtype), plain) if dtype.is_numeric else 1 << DTYPE_NUMBERS[dtype]


def add_cast_facts(
    rows: Rows,
    dtypes: Collection[DType],
    written: Iterable[int],
    cast: Op,
    menu: Menu,
    plain: CastMode,
) -> list[int]:
    """Add the facts for casts among `dtypes`, and return every conversion that they can lead to."""
    detours = _detours(dtypes, cast, menu)
    numbers = sorted({DTYPE_NUMBERS[d] for d in (*dtypes, *(d for way in detours for d in way))})
    conversions = sorted({*numbers, *written})
    rows["dtype_holders"] += [
        (conversion, dtype_holders(DTYPES[conversion % SATURATING], plain))
        for conversion in sorted({*range(len(DTYPES)), *conversions})
    ]
    rows["detour"] += [
        (DTYPE_NUMBERS[source], DTYPE_NUMBERS[middle], second)
        for source, middle, target in detours
        for second in conversions
        if DTYPES[second % SATURATING] is target
    ]
    rows["direct_when"] += [
        (source, first, second, bits)
        for source in numbers
        for first in conversions
        for second in conversions
        if (bits := _direct_when(source, first, second, plain))
    ]
    return conversions


@cache
def _direct_when(source: int, first: int, second: int, plain: CastMode) -> int:
    """The holder bits, of those that bear on the chain, any one of which makes it direct."""
    dtype = DTYPES[source]
    (middle, first_mode), (target, second_mode) = (conversion_of(c, plain) for c in (first, second))

    def is_direct(values: ValueSet) -> bool:
        held = values & ValueSet.of(dtype)
        return chain_is_direct(held, dtype, middle, target, first_mode, second_mode)

    if is_direct(ValueSet.of(dtype)):
        return 1 << source
    suspects = {first, second, DTYPE_NUMBERS[DType.F32]}
    suspects |= {c % SATURATING + SATURATING for c in (first, second) if _is_integer(c)}
    return sum(1 << bit for bit in suspects if is_direct(_values_with(bit)))


def _is_integer(conversion: int) -> bool:
    return DTYPES[conversion % SATURATING].is_integer


def _values_with(bit: int) -> ValueSet:
    """The largest set that has this holder bit."""
    dtype = DTYPES[bit % SATURATING]
    whole = ValueSet.of(dtype)
    if bit < SATURATING:
        return whole
    return _range_of(dtype) if dtype.is_integer else whole.excluding(Special.INFINITIES)


@cache
def _range_of(integer: DType) -> ValueSet:
    whole = ValueSet.of(integer)
    return ValueSet.of(DType.F64).within(whole.low, whole.high) | whole


def _detours(dtypes: Collection[DType], cast: Op, menu: Menu) -> list[tuple[DType, DType, DType]]:
    """Each first step that could lead on to the end of a cast that a target lacks."""
    detours: dict[tuple[DType, DType, DType], None] = {}
    for target in menu.targets:

        @cache
        def has(source: DType, result: DType, target: Target = target) -> bool:
            return source is result or menu.permits(target, cast, cast_signature(source, result))

        pending = [(a, b) for a in dtypes for b in dtypes if not has(a, b)]
        seen = set(pending)
        while pending:
            source, end = pending.pop()
            for middle in NUMERIC:
                leads_on = any(has(middle, last) and has(last, end) for last in NUMERIC)
                if middle is not source and has(source, middle) and leads_on:
                    detours[source, middle, end] = None
                    if not has(middle, end) and (middle, end) not in seen:
                        seen.add((middle, end))
                        pending.append((middle, end))
    return sorted(detours, key=lambda way: [DTYPE_NUMBERS[dtype] for dtype in way])
