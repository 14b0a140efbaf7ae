#!/usr/bin/env bash
# code.sh KIND COMPILER FLAGS...: compiles all blocks of one kind as one file, with errors at their pages' lines.
# They see the names of context.hpp.
# shellcheck source=tests/docs/pages.sh
source "$(dirname "$0")/pages.sh"

as_code "$1" >"$work/manual.cpp"

root=$PWD
cd "$work"
"${@:2}" -I"$root/include" -include "$here/context.hpp" manual.cpp
finish blocks
