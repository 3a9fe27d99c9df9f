"""The types of a fit, the one training loop, stacking and classical fits. Nothing here needs Ray."""
