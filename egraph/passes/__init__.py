"""Rewrites from graph to graph, which settle all that the e-graph may not change."""
