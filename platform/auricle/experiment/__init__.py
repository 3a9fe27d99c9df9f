"""An experiment's settings, assembled from defaults, a preset, a file and the command line."""
