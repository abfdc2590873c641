"""From graphs to an e-graph, and from a choice among its nodes back to graphs."""
