"""The workspace, the keys of what it holds, and the provenance of each result."""
