#!/usr/bin/env bash
# scenes.sh NAME, inside `scripts/cluster 2`: prints the block that a page marks "text output NAME".
set -u
here=$(dirname "$0")
export WORLD_SIZE=4 MASTER_ADDR=h0 MASTER_PORT=29500 TUTTI_PORT=29500 TUTTI_TOPOLOGY=none

# rank R COMMAND...: ranks 0 and 1 are on h0, and ranks 2 and 3 on h1.
rank() { on "h$(($1 / 2))" env RANK="$1" "${@:2}"; }

# Starts ranks, and shows nothing of them.
others() {
  local each
  for each in $1; do rank "$each" "${@:2}" &>/dev/null & done
}

errors_of() { { "$@" >/dev/null; } 2>&1; }

scene_summary() {
  export TUTTI_LOG=info TUTTI_TOPOLOGY=$here/pairs.txt
  others "1 2 3" tutti-hello
  errors_of rank 0 tutti-hello
}

scene_alone() { errors_of on h0 env -u WORLD_SIZE -u MASTER_ADDR TUTTI_LOG=info tutti-hello; }

scene_two_hosts() {
  others "0 1" tutti-hello
  { rank 2 tutti-hello & rank 3 tutti-hello; } | sort
}

scene_missing() {
  export TUTTI_TIMEOUT=5
  others "1 2" tutti-hello
  errors_of rank 0 tutti-hello
}

scene_doctor() {
  others "1 2 3" tutti doctor
  rank 0 tutti doctor
}

scene_status() {
  others "0 1 2 3" tutti-survive steps=2000000000
  until on h1 tutti status 2>&1 | grep -q 'call [0-9][0-9][0-9]'; do sleep 0.1; done
  kill -STOP "$(on h1 tutti status | awk '$1 == 3 { print $3 }')"
  sleep 1
  on h0 tutti status
  exit
}

scene_mismatch() {
  others "1 3" tutti bench -b 4000 -e 4000
  others 2 tutti bench -b 4008 -e 4008
  errors_of rank 0 tutti bench -b 4000 -e 4000
}

# Nothing comes back from h0, as behind a firewall that drops packets.
scene_firewall() {
  on h0 ip route add blackhole 10.77.0.2
  errors_of rank 2 env TUTTI_TIMEOUT=2 tutti bench | head -n 2
}

"scene_$1"
wait
