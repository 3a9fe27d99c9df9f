"""One reader for each format of table, manifest or annotation."""
