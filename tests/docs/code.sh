#!/usr/bin/env bash
# code.sh KIND COMPILER FLAGS...: compiles all blocks of one kind as one file, with errors at their pages' lines.
# Each block becomes the body of a function, which sees the names of context.hpp. Its includes go before that.
# shellcheck source=tests/docs/pages.sh
source "$(dirname "$0")/pages.sh"
wanted=$1

while read -r number page line kind; do
  [[ $kind == "$wanted" ]] || continue
  checked=$((checked + 1))
  place="#line $((line + 1)) \"$PWD/$page\""
  echo "$place" && sed '/^#include/!s/.*//' "$work/$number"
  echo "void block_$number() {"
  echo "$place" && sed 's/^#include.*//; s/^int main() {/{/' "$work/$number"
  echo "}"
done <"$work/blocks" >"$work/manual.cpp"

root=$PWD
cd "$work"
"${@:2}" -I"$root/include" -include "$here/context.hpp" manual.cpp
finish blocks
