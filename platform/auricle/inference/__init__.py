"""Saved models, and scoring new recordings with them."""
