"""Public data sets, each read from the files as its publisher lays them out."""
