#!/usr/bin/env bash
# The kernels give the same bits when the user's flags allow fused, reordered and estimated arithmetic.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

digests() {
  "$CXX" -std=c++20 -I"$SOURCE/include" "$@" "$SOURCE/tests/reduce/digest.cpp" -o "$work/digest"
  "$work/digest"
}

digests -O0 >"$work/plain"
grep -q '^float32 avg' "$work/plain"
digests -O3 -ffast-math -ffp-contract=fast -march=native | diff "$work/plain" -
