"""Users' PyTorch Geometric modules, on the graph of the hetero model."""
