"""From an e-graph to an extraction problem, and from its solution back to graphs."""
