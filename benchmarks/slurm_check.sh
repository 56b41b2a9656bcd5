#!/bin/bash
# Runs a sweep on a real Slurm of one node, pre-empts one job, sends another the time-limit
# signal, and checks that both were saved, requeued and resumed, and that the table equals a local sweep's.
#
# usage: sudo benchmarks/slurm_check.sh [PATH_TO_ADVSKM]
#
# Needs Debian's slurm-wlm and munge. The cluster uses a temporary directory, has its own key,
# listens on 127.0.0.1 only, and is stopped at the end.
set -euo pipefail

advskm=$(realpath "${1:-.venv/bin/advskm}")
work_directory=$(mktemp -d)
chmod 755 "$work_directory"
cd "$work_directory"
export SLURM_CONF=$work_directory/slurm.conf
host=$(hostname -s)
daemon_pids=()

stop_cluster() {
    local status=$?
    timeout 10 scancel --user=root 2>/dev/null || true
    kill "${daemon_pids[@]}" $(jobs -p) 2>/dev/null || true
    wait
    if ((status)); then echo "FAILED; the logs are in $work_directory" >&2; else rm -rf "$work_directory"; fi
}
trap stop_cluster EXIT

wait_until() {
    for _ in $(seq 1500); do "$@" && return; sleep 0.2; done
    echo "timed out waiting for: $*" >&2
    return 1
}

cat > slurm.conf <<CONF
ClusterName=check
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$work_directory/munge.socket,cred_expire=10
StateSaveLocation=$work_directory/state
SlurmdSpoolDir=$work_directory/spool
SlurmctldPidFile=$work_directory/slurmctld.pid
SlurmdPidFile=$work_directory/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=$host NodeAddr=127.0.0.1 CPUs=1 RealMemory=8000
PartitionName=backfill Nodes=$host PriorityTier=1 Default=YES
PartitionName=urgent Nodes=$host PriorityTier=2 PreemptMode=OFF
CONF
mkdir state spool
mungekey --create --keyfile=munge.key
munged --foreground --socket="$work_directory/munge.socket" --key-file="$work_directory/munge.key" \
    --pid-file="$work_directory/munge.pid" --seed-file="$work_directory/munge.seed" &> munged.log &
daemon_pids+=($!)
wait_until test -S munge.socket
slurmctld -D &> slurmctld.log &
daemon_pids+=($!)
slurmd -D &> slurmd.log &
daemon_pids+=($!)
is_idle() { [[ $(sinfo --noheader --format=%t --partition=backfill 2>/dev/null) == idle ]]; }
wait_until is_idle

sweep=("$advskm" sweep --dataset=demo --pairs=1:2 --methods=advskm,dann --seeds=1 --preset=fast
    --steps=1500 --threads=1)
slurm_sweep=("${sweep[@]}" --outdir=cluster --launcher=slurm --partition=backfill --minutes=30 --memory_gb=2)
is_training() { compgen -G "cluster/models/*-$1-0/ckpt-*.index" > /dev/null; }

"${slurm_sweep[@]}" --nowait
array=$(squeue --noheader --format=%F | head -1)
# The same command again submits nothing, and monitors the jobs.
"${slurm_sweep[@]}" &
monitor_pid=$!

wait_until is_training advskm
echo "Pre-empting ${array}_0"
sbatch --partition=urgent --output=/dev/null --wrap=true
wait_until is_training dann
echo "Sending the time-limit signal to ${array}_1"
scancel --signal=USR2 "${array}_1"
wait $monitor_pid

for task in 0 1; do
    grep -E "Saved at step|Resuming after step" "cluster/slurm/${array}_${task}_0_log.out" | tee matches.txt
    test "$(wc -l < matches.txt)" = 2
    scontrol show job "${array}_$task" | grep -o "Restarts=1"
done
test "$(find cluster/slurm -name '*_log.out' | wc -l)" = 2

"${sweep[@]}" --outdir=local --jobs=1
for outdir in cluster local; do "$advskm" report --notsne $outdir; done
diff cluster/tables/runs.csv local/tables/runs.csv
for run in local/models/*; do
    cmp "$run"/ckpt-1500.data-* "cluster/${run#local/}"/ckpt-1500.data-*
done
echo "OK: both jobs were requeued, and ended with the weights of uninterrupted local runs."
