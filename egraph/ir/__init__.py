"""The format-neutral intermediate representation."""

from egraph.ir.catalogue import KINDS, Kind, Role, Trait
from egraph.ir.dtypes import NUMERIC, CastMode, DType
from egraph.ir.graph import Dim, Graph, Node, Op, Shape, Signature, Value, walk
from egraph.ir.program import NotEvaluableError, Program

__all__ = [
    "KINDS",
    "NUMERIC",
    "CastMode",
    "DType",
    "Dim",
    "Graph",
    "Kind",
    "Node",
    "NotEvaluableError",
    "Op",
    "Program",
    "Role",
    "Shape",
    "Signature",
    "Trait",
    "Value",
    "walk",
]
