#!/usr/bin/env bash
# Runs its arguments beside a real Slurm of two nodes, each with its own address and host name. Its files go in the
# current folder. Start it as root under `unshare -n -m -p -f --mount-proc`, so that it reaches and outlives nothing.
set -euo pipefail
export SLURM_CONF=$PWD/slurm.conf
mount -t tmpfs none /run
mkdir /run/munge state
mungekey --create --keyfile=/run/munge/key
munged --force --key-file=/run/munge/key --log-file="$PWD/munge.log" --seed-file=/run/munge/seed

# Each node has 4 CPUs and 2 GPUs by declaration. Any device file will do for a GPU.
echo "Name=gpu File=/run/card[0-1] Flags=nvidia_gpu_env" >gres.conf
mknod /run/card0 c 1 3
mknod /run/card1 c 1 5
cat >slurm.conf <<END
ClusterName=test
SlurmctldHost=$(hostname -s)(10.9.0.254)
SlurmUser=root
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool-%n
SlurmctldLogFile=$PWD/controller.log
SlurmdLogFile=$PWD/%n.log
SlurmdPidFile=/run/%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
AuthInfo=cred_expire=10
GresTypes=gpu
NodeName=node[1-2] NodeAddr=10.9.0.[1-2] CPUs=4 RealMemory=8000 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES
END

ip link set lo up
ip link add switch type bridge
ip address add 10.9.0.254/24 dev switch
ip link set switch up
slurmctld
for number in 1 2; do
  node=node$number
  ip netns add $node
  ip link add $node type veth peer name eth0 netns $node
  ip link set $node master switch up
  ip -n $node address add 10.9.0.$number/24 dev eth0
  ip -n $node link set eth0 up
  ip -n $node link set lo up
  ip -n $node route add default via 10.9.0.254
  nsenter --net=/run/netns/$node unshare --uts sh -c "hostname $node && slurmd -N $node"
done
"$@"
