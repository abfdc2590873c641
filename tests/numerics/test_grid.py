import math
import random
from fractions import Fraction

import pytest

from egraph.numerics.grid import Rounding, exponent_of, quantum_of, snap


def test_snap_picks_the_right_neighbour_on_a_listed_grid():
    digits, quantum = 3, -2
    multiples = [n for n in range(-256, 257) if len(f"{abs(n):b}".rstrip("0")) <= digits]
    grid = [Fraction(n, 4) for n in multiples]
    for number in (Fraction(n, 16) for n in range(-900, 900)):
        below = max(point for point in grid if point <= number)
        above = min(point for point in grid if point >= number)
        assert snap(number, digits, quantum, Rounding.DOWN) == below
        assert snap(number, digits, quantum, Rounding.UP) == above
        gap = above - below
        nearest = round(number / gap) * gap if gap else number
        assert snap(number, digits, quantum, Rounding.NEAREST_EVEN) == nearest


def test_snap_rounds_integers_to_f64_as_python_does():
    generator = random.Random(0)
    for _ in range(500):
        number = generator.getrandbits(generator.randint(50, 70)) * generator.choice([1, -1])
        assert snap(number, 53, -1074, Rounding.NEAREST_EVEN) == float(number)


def test_snap_overflows_to_infinity():
    assert snap(-1.79e308, 8, 0, Rounding.DOWN) == -1.79e308 // 2.0**1016 * 2.0**1016
    assert snap(-1.797e308, 8, 0, Rounding.DOWN) == -math.inf


@pytest.mark.parametrize(
    ("number", "exponent", "quantum"),
    [(1, 0, 0), (-12, 3, 2), (0.375, -2, -3), (5e-324, -1074, -1074), (2**64 - 1, 63, 0)],
)
def test_places_of_the_highest_and_lowest_bits(number, exponent, quantum):
    assert (exponent_of(number), quantum_of(number)) == (exponent, quantum)
