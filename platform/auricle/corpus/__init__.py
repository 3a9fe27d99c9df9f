"""Label tables, data set recipes, decoding and the audit."""
