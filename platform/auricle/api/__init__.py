"""The public functions. Each is a list of stages, and returns a typed result."""
