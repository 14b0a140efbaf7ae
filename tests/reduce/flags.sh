#!/usr/bin/env bash
# flags.sh [COMPILER]: the kernels give the same bits when the user's flags allow fused, reordered and estimated
# arithmetic, and training still tells what is not finite.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
loose=(-O3 -ffast-math -ffp-contract=fast -march=native)

# output_of PROGRAM FLAGS...
output_of() {
  "${CLANG:-$CXX}" -std=c++20 -pthread -I"$SOURCE/include" "${@:2}" "$SOURCE/tests/reduce/$1.cpp" -o "$work/$1"
  timeout 60 "$work/$1"
}

CLANG=${1-}
output_of digest -O0 >"$work/plain"
grep -q '^float32 avg' "$work/plain"
output_of digest "${loose[@]}" | diff "$work/plain" -
output_of not_finite -O2 -ffast-math | diff - <(echo "10 of 10 were noticed")
