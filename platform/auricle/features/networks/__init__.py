"""The encoders' networks."""
