#!/usr/bin/env bash
# code.sh KIND COMPILER FLAGS...: compiles all blocks of one kind as one file, with errors at their pages' lines.
# Those in C++ see the names of context.hpp.
# shellcheck source=tests/docs/pages.sh
source "$(dirname "$0")/pages.sh"

as_code "$1" >"$work/manual.cpp"

root=$PWD
cd "$work"
if [[ $1 == cpp* ]]; then set -- "$@" -include "$here/context.hpp"; fi
"${@:2}" -I"$root/include" manual.cpp
finish blocks
