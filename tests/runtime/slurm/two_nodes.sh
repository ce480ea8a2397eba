#!/bin/bash
# A two-node Slurm with its state in $1. Run as root, as the first process of fresh network, mount and PID
# namespaces: nothing can reach it, and it all ends with this script. Each node is a host on a bridge.
set -euo pipefail
cd "$1"
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /dev/shm
cat > hosts <<HOSTS
127.0.0.1 localhost
10.99.0.1 node1
10.99.0.2 node2
10.99.0.9 $(hostname -s)
HOSTS
mount --bind hosts /etc/hosts
ip link set lo up
ip link add bridge up type bridge
ip address add 10.99.0.9/24 dev bridge

mkdir state
cat > slurm.conf <<CONF
ClusterName=test
SlurmctldHost=$(hostname -s)(10.99.0.9)
SlurmUser=root
# A requeued job waits for its credential to expire.
AuthInfo=socket=$PWD/munge.socket,cred_expire=5
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool-%n
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
MailProg=/bin/true
NodeName=node[1-2] CPUs=2 RealMemory=20000
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
# No test waits out this grace time, so a pre-empted job must leave by itself.
PartitionName=all Nodes=ALL Default=YES State=UP GraceTime=900
PartitionName=urgent Nodes=ALL State=UP PriorityTier=2
CONF
export SLURM_CONF=$PWD/slurm.conf

mungekey --create --keyfile="$PWD/munge.key"
munged --force --key-file="$PWD/munge.key" --socket="$PWD/munge.socket" --pid-file="$PWD/munge.pid" \
  --seed-file="$PWD/munge.seed" --log-file="$PWD/munge.log"
slurmctld -D &> slurmctld.log &

for number in 1 2; do
  node=node$number
  mkdir "spool-$node"
  ip netns add "$node"
  ip link add "to-$node" up master bridge type veth peer name eth0 netns "$node"
  ip -n "$node" address add "10.99.0.$number/24" dev eth0
  for link in lo eth0; do ip -n "$node" link set "$link" up; done
  nsenter --net="/run/netns/$node" unshare --uts bash -c "hostname $node; exec slurmd -D" &> "$node.log" &
done
touch started
wait
