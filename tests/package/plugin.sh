#!/usr/bin/env bash
# plugin.sh TUTTI: under hidden visibility a forked child is still refused, and dlclose harms no communicator.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

flags=(-std=c++20 -pthread -fvisibility=hidden -fvisibility-inlines-hidden -I"$SOURCE/include")
# GCC would else keep the library loaded by itself, which clang does not.
if "$CXX" --version | grep -q 'Free Software'; then flags+=(-fno-gnu-unique); fi
"$CXX" "${flags[@]}" -shared -fPIC "$SOURCE/tests/package/plugin.cpp" -o "$work/plugin.so"
"$CXX" "${flags[@]}" "$SOURCE/tests/package/plugin_host.cpp" -o "$work/host" -ldl
TUTTI_TIMEOUT=20 timeout 60 "$1" run -n 2 "$work/host" "$work/plugin.so" |
  diff - <(printf 'refused 1, own 7, before 2, after 4\n%.0s' 1 2)
