# These stubs tell a type checker where `egraph.rules` is in a checkout.
from rules import *
