"""Protocols, fit records, metrics and statistics."""
