"""Starting or joining Ray, asking it for resources, and the storage that its nodes share."""
