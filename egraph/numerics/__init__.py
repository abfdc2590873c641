"""What a value can hold, and what each op does to it. Nothing here rewrites a graph."""
