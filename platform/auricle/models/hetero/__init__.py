"""The audio-visual heterogeneous graph (Shirian et al. 2022)."""
