"""What a value can hold, what a cast does to it, and what each numerics level may change."""
