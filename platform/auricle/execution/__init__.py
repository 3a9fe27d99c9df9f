"""Where extraction and fits run: in this process, as Ray tasks, or with Ray Train."""
