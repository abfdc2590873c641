# These stubs tell a type checker where `egraph.benchmarks` is in a checkout.
