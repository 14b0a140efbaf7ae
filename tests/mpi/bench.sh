#!/usr/bin/env bash
# bench.sh TUTTI MPIRUN: tutti bench over MPI.
set -euo pipefail
tutti=$1
export MPIRUN=$2
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

# expect TEXT ARGUMENTS...: with these, run.sh succeeds and prints the text.
expect() {
  bash "$(dirname "$0")/run.sh" "${@:2}" | tee "$work/output"
  grep -qF -- "$1" "$work/output" || { echo "that lacks: $1" && exit 1; }
}

few=(-b 64 -e 64 -n 1 -w 0)
expect "in host memory: mpi" 2 TUTTI_TRANSPORT=mpi "$tutti" bench reduce "${few[@]}"
expect "algorithm mpi" 2 "$tutti" bench broadcast --algorithm mpi "${few[@]}"
expect "in host memory: shm+mpi" 2+1 "$tutti" bench --mpi "${few[@]}"

expect '"algorithm": "mpi"' 1+1 "$tutti" bench --mpi -b 64 -e 64 --passes 1 --table "$work/table" --json --tune
expect "the tuning table has 1 rows for 2x1/mpi" 1+1 TUTTI_TUNING="$work/table" TUTTI_LOG=info "$tutti" bench --mpi "${few[@]}"

[[ $(ldd "$tutti") != *libmpi* ]] || { echo "$tutti links MPI" && exit 1; }
