"""The one training loop, its losses and data, and Ray Train."""
