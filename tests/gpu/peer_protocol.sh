#!/usr/bin/env bash
# peer_protocol.sh threads|model: checks the kernel over peer memory on threads under ThreadSanitizer, or its protocol
# under Relacy, and then that the same check fails on each of some faults, which it writes into a copy of the protocol.
set -euo pipefail
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
protocol=tutti/cuda/peer_channel.hpp
mkdir -p "$folder/${protocol%/*}"

if [[ $1 == threads ]]; then flags=(-fsanitize=thread -O1) needs='#include <atomic>'; else flags=(-O1 -w) needs='#include <relacy/relacy.hpp>'; fi
if ! "$CXX" "${flags[@]}" -x c++ - -o "$folder/check" <<<"$needs"$'\nint main() {}' 2>/dev/null; then
  echo "skipped: it takes ThreadSanitizer, and Relacy's headers" && exit 77
fi

# check EDIT: sed's edit of the protocol. Older ThreadSanitizers need the addresses that a kernel gives without chance.
check() {
  sed -E "$1" "$SOURCE/include/$protocol" >"$folder/$protocol"
  "$CXX" -std=c++20 "${flags[@]}" -I"$folder" -I"$SOURCE"/{include,tests} "$SOURCE/tests/gpu/peer_$kind.cpp" -o "$folder/check" || exit 1
  TSAN_OPTIONS=halt_on_error=1 timeout 100 setarch -R "$folder/check" >"$folder/output" 2>&1
}

# refutes FAULT EDIT SYMPTOM
refutes() {
  if ! check "$2" && grep -qiE "$3" "$folder/output"; then return; fi
  cat "$folder/output"
  echo "the check does not find $1" && exit 1
}

kind=$1
check '' || { cat "$folder/output" && exit 1; }
refutes "a missing release" 's/store_release\(/store_relaxed(/' 'data race'
refutes "a missing acquire" 's/load_acquire\(/load_relaxed(/' 'data race'
refutes "a slot that is reused early" 's/\(exchange % 2\)/(exchange * 0)/' 'data race|assert'
refutes "an ignored fingerprint" 's/matches = .*/matches = true;/' 'no rank ends a call that differs|assert'
