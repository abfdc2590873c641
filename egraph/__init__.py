"""castopt: the cheapest legal dtypes, casts and layouts for a tensor graph."""
