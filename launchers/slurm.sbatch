#!/usr/bin/env bash
# Runs one command on a Ray cluster made of this job's nodes. docs/launchers.md has the steps.
#
#   sbatch --nodes=2 --gpus-per-node=1 --mem=32G launchers/slurm.sbatch python jobs/sweep_hetero.py labels.csv
#
#SBATCH --job-name=auricle
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
# The job outlives the loss of a worker. If it is requeued, it continues from the workspace, in the same log.
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

fail() {
  echo "slurm.sbatch: $2" >&2
  exit "$1"
}

# Runs on every node. It prints "ray ready ADDRESS" once it has joined, and keeps Ray up until its input closes.
run_node() {
  set -euo pipefail
  head_node=$1
  folder="" ray_process=""
  trap stop_node EXIT
  folder=$(mktemp -d "${RAY_TMPDIR:-/tmp}/auricle.XXXXXX")

  # Port 0 is any free port. Ray's usual ones may belong to another job on this node.
  options=(--block --temp-dir="$folder" --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0)
  # Left alone, Ray would count the whole machine, other jobs' shares included.
  cpus=$SLURM_CPUS_ON_NODE gpus=${SLURM_GPUS_ON_NODE:-0}
  mebibytes=${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * cpus + ${SLURM_MEM_PER_GPU:-0} * gpus))}
  options+=(--num-cpus="$cpus" --num-gpus="$gpus")
  if ((mebibytes)); then
    options+=(--object-store-memory=$((mebibytes * 2 ** 20 * 3 / 10)))
  fi

  if [[ $SLURMD_NODENAME == "$head_node" ]]; then
    # This one port can't be 0.
    client_port=$(python -c 'import socket; print(socket.create_server(("", 0)).getsockname()[1])')
    options+=(--head --port=0 --ray-client-server-port="$client_port" --include-dashboard=false --no-monitor)
    export DASHBOARD_METRIC_PORT=0
    # A head asks the clouds' metadata services where it runs, unless it finds this file in HOME.
    echo '{}' >"$folder/ray_bootstrap_config.yaml"
    export AURICLE_REAL_HOME=$HOME PYTHONUSERBASE=${PYTHONUSERBASE:-$HOME/.local} HOME=$folder
  else
    read -r address || exit 0
    options+=(--address="$address")
  fi

  ray start "${options[@]}" </dev/null >"$folder/start.log" 2>&1 &
  ray_process=$!
  until [[ -s $folder/ray_current_cluster ]]; do
    check_ray
  done
  echo "ray ready $(<"$folder/ray_current_cluster")"
  while true; do
    check_ray
  done
}

# Waits a second, and ends this node's part if its input has closed or its Ray has died.
check_ray() {
  local status=0
  read -r -t 1 || status=$?
  if ((status == 1)); then
    exit 0
  fi
  if ! kill -0 "$ray_process" 2>/dev/null; then
    tail -n 20 "$folder/start.log" | sed "s/^/$SLURMD_NODENAME: /" >&2
    exit 1
  fi
}

stop_node() {
  trap '' TERM PIPE
  if kill "$ray_process" 2>/dev/null; then
    wait "$ray_process" || true
  fi
  rm -rf "$folder"
  echo "ray ended $SLURMD_NODENAME"
}

# Waits for one more node, and sets `address` to the head's.
await_node() {
  local first state detail
  while read -r -t "$start_seconds" -u "$from_nodes" first state detail; do
    case "$first $state" in
      "ray ready") address=$detail && return ;;
      "ray ended") fail 1 "Ray did not start on $detail. Its messages are above." ;;
    esac
  done
  fail 1 "srun ended, or a node did not join in $start_seconds s. If nodes are slow, raise AURICLE_START_SECONDS."
}

stop_nodes() {
  if [[ ${NODES_PID:-} ]]; then
    exec {to_nodes}>&-
    wait "$NODES_PID" || true
  fi
}

(($#)) || fail 2 "There is no command. Add one, such as: python jobs/sweep_hetero.py"
[[ ${SLURMD_NODENAME:-} ]] || fail 2 "This is not a Slurm job. Submit the script with sbatch."
for program in python ray "$1"; do
  command -v "$program" >/dev/null || fail 2 "$program was not found. Activate Auricle's environment before sbatch."
done
start_seconds=${AURICLE_START_SECONDS:-300}

# The token is this attempt's own. It travels in the environment, which other users can't read.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=
unset RAY_ADDRESS RAY_AUTH_TOKEN_PATH
# With 0, Ray listens on loopback only.
export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=$((SLURM_JOB_NUM_NODES > 1))

coproc NODES {
  srun --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 --whole --cpu-bind=none \
    --export=ALL --input=all --mpi=none --no-kill --kill-on-bad-exit=0 --wait=0 \
    bash -c "$(declare -f run_node check_ray stop_node); run_node \"\$1\"" ray "$SLURMD_NODENAME"
}
to_nodes=${NODES[1]} from_nodes=${NODES[0]}
trap stop_nodes EXIT

await_node
echo "$address" >&"$to_nodes"
for ((joined = 1; joined < SLURM_JOB_NUM_NODES; joined++)); do
  await_node
done
echo "Ray is up at $address, on $SLURM_JOB_NODELIST." >&2

RAY_ADDRESS=$address "$@"
