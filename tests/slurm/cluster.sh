#!/usr/bin/env bash
# Runs a command against a real Slurm cluster of three nodes, from Debian's packages:
#
#     apt-get install --no-install-recommends slurmctld slurmd slurm-client munge iproute2
#     tests/slurm/cluster.sh COMMAND...
#
# It needs root. The cluster has its own network and PID namespaces, so it is isolated from the rest
# of the machine, and is removed when the command exits. $CLUSTER is its directory:
#
#     $CLUSTER/memory        a shared tmpfs directory, where fsync is fast
#     $CLUSTER/unshared      a directory that the nodes see as empty
#     $CLUSTER/local         node-local storage
#     $CLUSTER/start NODE    starts a node, also after it has been killed
#     $CLUSTER/crash NODE    kills all of a node's processes at once
set -euo pipefail
export PATH=$PATH:/usr/sbin

if [[ -z ${CLUSTER-} ]]; then
    CLUSTER=$(mktemp -d)
    export CLUSTER
    trap 'rm -rf "$CLUSTER"' EXIT
    # PID 1 of the namespace must reap orphan processes of the daemons, which a waiting shell does.
    unshare --net --uts --mount --pid --fork --kill-child --mount-proc bash -c '"$@"; exit' - "$0" "$@"
    exit
fi

# With 127.0.0.1 alone, Slurm's address lookups fail.
ip link set lo up
ip addr add 127.0.0.2/8 dev lo
hostname localhost
chmod 755 "$CLUSTER"
mkdir "$CLUSTER"/{state,memory,unshared,local,n1,n2,n3}
mount -t tmpfs none "$CLUSTER/memory"

export SLURM_CONF=$CLUSTER/slurm.conf
cat > "$SLURM_CONF" << END
ClusterName=lab
SlurmUser=root
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=16817
AuthInfo=socket=$CLUSTER/munge.sock
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation=$CLUSTER/state
SlurmdSpoolDir=$CLUSTER/%n
SlurmctldPidFile=$CLUSTER/controller.pid
SlurmdPidFile=$CLUSTER/%n.pid
SlurmctldLogFile=$CLUSTER/controller.log
SlurmdLogFile=$CLUSTER/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdTimeout=10
ReturnToService=2
SlurmdParameters=config_overrides
MaxStepCount=20
SchedulerParameters=sched_interval=1,bf_interval=1,batch_sched_delay=0
NodeName=n[1-3] NodeHostname=localhost NodeAddr=127.0.0.1 Port=[17001-17003] CPUs=2 RealMemory=2000
PartitionName=main Nodes=ALL Default=YES State=UP
PartitionName=closed Nodes=ALL State=DOWN
END

cat > "$CLUSTER/start" << 'END'
#!/bin/sh
exec unshare --mount sh -ec 'for name in unshared local; do mount -t tmpfs none "$CLUSTER/$name"; done; slurmd -N "$0"' "$1"
END
cat > "$CLUSTER/crash" << 'END'
#!/bin/bash
# A node's processes are those in its mount namespace.
namespace=$(readlink "/proc/$(cat "$CLUSTER/$1.pid")/ns/mnt")
for process in /proc/[0-9]*; do
    [[ $process/ns/mnt -ef /proc/self/ns/mnt || $(readlink "$process/ns/mnt") != "$namespace" ]] || pids+=("${process#/proc/}")
done
kill -KILL "${pids[@]}" 2> /dev/null
rm "$CLUSTER/$1.pid"
END
chmod +x "$CLUSTER"/{start,crash}

mungekey --create --keyfile "$CLUSTER/key"
munged --force --socket "$CLUSTER/munge.sock" --key-file "$CLUSTER/key" --pid-file "$CLUSTER/munge.pid" \
    --log-file "$CLUSTER/munge.log" --seed-file "$CLUSTER/seed"
slurmctld
for node in n1 n2 n3; do
    "$CLUSTER/start" $node
done
for _ in {1..300}; do
    [[ $(sinfo --noheader --partition main --states idle --format %D 2> /dev/null) == 3 ]] && exec "$@"
    sleep 0.1
done
tail "$CLUSTER"/*.log >&2
exit 1
