"""Inside egglog each dtype, shape, permutation and op is a number."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from egraph.ir import NUMERIC
from egraph.rules.ops import Op
from egraph.rules.terms import Elements

#: Above these bits, the number of an `Elements` counts the dtypes that cannot hold its values.
_INDEX_BITS = 24


class Numbering:
    """Of two `Elements` the smaller number says more, so `min` merges them."""

    def __init__(self) -> None:
        self.items: dict[int, Any] = {}
        #: The numbers of each class of item and each kind of op, in order.
        self.by_type: dict[type | str, list[int]] = defaultdict(list)
        self._numbers: dict[Hashable, int] = {}

    def number(self, item: Hashable) -> int:
        key = (item.key, item.index) if type(item) is Op else item
        number = self._numbers.get(key)
        if number is None:
            number = len(self.items)
            if type(item) is Elements and item.values:
                number |= len(NUMERIC) - len(item.values.fitting_dtypes) << _INDEX_BITS
            self._numbers[key], self.items[number] = number, item
            self.by_type[type(item)].append(number)
            if type(item) is Op:
                self.by_type[item.kind].append(number)
        return number
