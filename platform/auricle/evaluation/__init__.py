"""Splits, metrics, statistics and stored runs. Nothing here needs Ray."""
