#!/usr/bin/env bash
# Starts a program under mpirun, on this host or on hosts that are namespaces with no way out.
#
#   run.sh RANKS [--ucx] [--ends-with TEXT] [NAME=VALUE...] PROGRAM [ARGUMENTS...]
#
# RANKS is a count, or one for each host as in 2+1, or "unmatched": two ranks from a launcher that is not MPI's.
# The job must succeed, or with --ends-with print TEXT and end in time, with any status.
# With --ucx, Open MPI's messages go through UCX.
# MPIRUN names the launcher, which is Open MPI's or Hydra's.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
mpirun=${MPIRUN:-mpirun}

skip() { echo "skipped: $1" && exit 77; }

# As mpirun's ssh.
if [[ $1 == -* || $1 == 10.77.* ]]; then
  while [[ $1 == -* ]]; do shift; done
  exec nsenter --target "$(<"/run/$1")" --net --uts --ipc bash -c "${*:2}"
fi

command -v "$mpirun" >/dev/null || skip "mpirun is not installed"
if [[ $1 == *+* && $$ != 1 ]]; then
  apart=(unshare --net --mount --pid --fork --kill-child --mount-proc)
  if ((EUID != 0)); then apart+=(--map-root-user); fi
  "${apart[@]}" sh -c 'ip link add type bridge && ip link add type veth' || skip "namespaces, bridges or veth links are not allowed here"
  exec "${apart[@]}" bash "$0" "$@"
fi

ranks=$1 words='' ucx=''
shift
if [[ $1 == --ucx ]]; then ucx=1 && shift; fi
if [[ $1 == --ends-with ]]; then words=$2 && shift 2; fi
unset "${!TUTTI_@}" "${!SLURM_@}" "${!MASTER_@}" "${!LOCAL_@}" RANK WORLD_SIZE NODE_RANK
self=$(realpath "$0")

if "$mpirun" --version 2>&1 | grep -q HYDRA; then
  launch=("$mpirun") across=(-launcher ssh -launcher-exec "$self" -hosts)
  if [[ $ranks == *+* && $* =~ native_around_mpi ]]; then skip "MPI_Finalize may close Hydra's socket"; fi
  if [[ $ucx ]]; then skip "this is not Open MPI"; fi
else
  launch=("$mpirun" --allow-run-as-root --oversubscribe --bind-to none) across=(--host)
  export OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_pml=ob1 OMPI_MCA_odls_base_sigkill_timeout=0
  export OMPI_MCA_plm_rsh_agent=$self PRTE_MCA_plm_ssh_agent=$self
  # Open MPI's progress thread can crash in the dynamic linker, when it binds its first call during MPI_Init.
  export LD_BIND_NOW=1
  if [[ $ucx ]]; then
    [[ $("$(dirname "$(command -v "$mpirun")")/ompi_info") == *"pml: ucx"* ]] || skip "this Open MPI has no UCX"
    # Open MPI would keep UCX to InfiniBand cards, and UCX would share memory between the namespaces.
    export OMPI_MCA_pml=ucx OMPI_MCA_pml_ucx_tls=any OMPI_MCA_pml_ucx_devices=any UCX_TLS=self,sm
    if [[ $ranks == *+* ]]; then export UCX_TLS=self,tcp UCX_NET_DEVICES=eth0; fi
  fi
fi

# Everything in these namespaces ends with this script, which is their first process.
make_hosts() {
  mount -t tmpfs tmpfs /run
  # Tests that run side by side have the same host names and pids, after which MPI names its files.
  mount -t tmpfs tmpfs /dev/shm
  export TMPDIR=/run
  ip link add switch type bridge
  ip link set switch up
  local hosts=() address pid count
  for count in ${ranks//+/ }; do
    address=10.77.0.$((${#hosts[@]} + 1))
    unshare --net --uts --ipc sleep infinity &
    pid=$!
    echo "$pid" >"/run/$address"
    until [[ $(</proc/$pid/comm) == sleep ]]; do sleep 0.01; done
    ip link add "port$pid" type veth peer name eth0 netns "$pid"
    ip link set "port$pid" master switch up
    "$self" "$address" "hostname $address && ip link set lo up && ip addr add $address/24 dev eth0 && ip link set eth0 up"
    hosts+=("$address:$count")
  done
  launch=(nsenter --target "$(</run/10.77.0.1)" --net --uts --ipc "${launch[@]}" "${across[@]}" "$(IFS=, && echo "${hosts[*]}")")
}

if [[ $ranks == *+* ]]; then make_hosts; else export OMPI_MCA_btl=^tcp,uct,openib,ofi,usnic; fi
if [[ $ranks == unmatched ]]; then launch=(env RANK=0 WORLD_SIZE=2); else launch+=(-n $((ranks))); fi

status=0
output=$(timeout -k 5 "${SECONDS_ALLOWED:-100}" "${launch[@]}" env TUTTI_TIMEOUT=60 "$@" 2>&1 </dev/null) || status=$?
echo "$output"
# The job's own status is not passed on, since 77 would read as a skip.
if [[ -z $words ]]; then echo "status $status" && exit $((status != 0)); fi
[[ $status != 124 && $status != 137 && $output == *"$words"* ]]
