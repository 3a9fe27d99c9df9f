"""The public functions. Each returns what its command prints with --json."""
