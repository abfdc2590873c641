# These stubs tell a type checker where `egraph.extract` is in a checkout.
from extract import *
