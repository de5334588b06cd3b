#!/usr/bin/env bash
# Runs a command beside a one-host Slurm cluster. Both live in network and process namespaces of
# their own, so the cluster reaches nothing, and nothing outlives the command.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

if [ -z "${OFFBENCH_TEST_CLUSTER:-}" ]; then
  for program in slurmctld slurmd sbatch munged ip unshare; do
    command -v $program >/dev/null || {
      echo "There is no $program: apt-get install slurmctld slurmd slurm-client munge iproute2" >&2
      exit 2
    }
  done
  [ "$(id -u)" = 0 ] || { echo "Starting Slurm needs root." >&2; exit 2; }
  OFFBENCH_TEST_CLUSTER=$(mktemp -d)
  export OFFBENCH_TEST_CLUSTER
  trap 'rm -rf "$OFFBENCH_TEST_CLUSTER"' EXIT
  unshare --net --pid --fork --mount-proc --kill-child "$0" "$@"
  exit
fi

state=$OFFBENCH_TEST_CLUSTER
ip link set lo up
# Slurm resolves no name until the host has an address that is not a loopback one.
ip link add cluster type veth peer name cluster-peer
ip address add 192.0.2.1/24 dev cluster
ip link set cluster up

chmod 755 "$state"
head -c 128 /dev/urandom >"$state/munge.key"
chmod 600 "$state/munge.key"
munged --force --key-file "$state/munge.key" --socket "$state/munge.socket" \
  --pid-file "$state/munge.pid" --log-file "$state/munge.log" --seed-file "$state/munge.seed"

export SLURM_CONF=$state/slurm.conf
host=$(hostname -s)
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
SlurmUser=root
# A requeued job waits until its credential has expired.
AuthInfo=socket=$state/munge.socket,cred_expire=10
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/node
SlurmctldPidFile=$state/controller.pid
SlurmdPidFile=$state/node.pid
SlurmctldLogFile=$state/controller.log
SlurmdLogFile=$state/node.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=2
NodeName=$host NodeAddr=127.0.0.1 CPUs=2
PartitionName=usual Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
CONF
mkdir "$state/controller" "$state/node"
slurmctld
slurmd

for _ in $(seq 60); do
  [ "$(sinfo --noheader --format=%t 2>/dev/null)" = idle ] && { "$@"; exit; }
  sleep 1
done
tail -n 20 "$state"/*.log >&2
exit 1
