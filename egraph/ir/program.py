"""What a format provides: a model as graphs, and the way back."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any

from egraph.files import PathLike
from egraph.ir.dtypes import CastMode
from egraph.ir.graph import Array, Graph, Node, Op, Value


class Program(ABC):
    """A model that has been read. Neither reading nor writing changes what the caller passed."""

    #: The file's path or the model's type, for messages.
    label: str
    #: How files of its format end.
    suffix: str = ""
    #: The size of its files, if it came from any, and that of the weights files alone.
    file_bytes: int | None = None
    external_bytes: int = 0
    #: The main graph, then any functions.
    graphs: Sequence[Graph]
    #: How the casts that castopt inserts round and overflow.
    cast_mode: CastMode
    #: Whether a caller can tell an output that is a view of an input from a copy.
    views_alias: bool = False
    #: Whether an output may be an input, a constant or another output, with no op in between.
    outputs_may_forward: bool = False
    #: The inputs that a caller may leave out, with what they then hold.
    defaults: Mapping[Value, Callable[[], Array]] = MappingProxyType({})
    #: What made the model ill-typed, and how `graphs` differ from it for that: a sentence each.
    repairs: Sequence[str] = ()

    def copy_weights(self) -> None:  # noqa: B027  Most formats read the whole file.
        """Read whatever was left in the model's file, so that the file may change."""

    @abstractmethod
    def op(self, kind: str) -> Op | None:
        """The op for a new node of this kind. All formats have cast, identity (which copies),
        reshape and transpose."""

    def op_for(
        self, kind: str, operands: Sequence[Value], result: Value, attributes: Mapping[str, Any]
    ) -> Op | None:
        """The op for this new node, or None if the format cannot write it with its plain meaning.

        Operands broadcast as in NumPy. The answer holds in every dtype that the op admits.
        """
        return self.op(kind)

    def custom_op(self, name: str) -> Op | None:
        """The op for a kernel that a user has declared as `domain.Name`, with one result.

        It is a `float_kernel` whose operands and result share a dtype. Its nodes are
        `nonstandard`, and have the kernel's own attributes as pairs in `settings`.
        """
        return None

    @abstractmethod
    def build(self, graphs: Sequence[Graph]) -> Any:
        """A new model of the kind that was read, with `graphs` in the place of `self.graphs`."""

    @abstractmethod
    def save(self, graphs: Sequence[Graph], path: PathLike) -> Sequence[Path] | None:
        """Write the model that `build` gives, whole or not at all.

        Returns the files of its weights, if they are kept apart.
        """

    @abstractmethod
    def evaluate(self, node: Node, operands: Sequence[Array | None]) -> Sequence[Array | None]:
        """Run a node that the neutral evaluator has no kernel for, or raise `NotEvaluableError`.

        A narrow float op runs in f32 and is rounded once.
        """


class NotEvaluableError(Exception):
    """A node cannot be run here, or its format leaves the result undefined. Says which."""
