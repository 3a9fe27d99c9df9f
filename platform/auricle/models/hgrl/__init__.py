"""Hierarchical graph representation learning (Hou et al. 2023)."""
