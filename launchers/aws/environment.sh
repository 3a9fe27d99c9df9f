# shellcheck shell=bash
# What Ray on a node of cluster.yaml starts with, and so every job and worker.
export PATH="$HOME/auricle/venv/bin:$PATH"
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=
# torch brings its own CUDA libraries, which the image's must not shadow.
unset LD_LIBRARY_PATH
# `ray up` sets this to 1, whatever a task asks for.
unset OMP_NUM_THREADS
ulimit -S -n hard
