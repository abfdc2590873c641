"""From graphs to a saturated e-graph."""
