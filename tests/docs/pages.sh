# shellcheck shell=bash
# Sourced by each test. It goes to the repository's root, and leaves the pages' blocks in $work, listed in $work/blocks.
set -euo pipefail
export LC_ALL=C
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
cd "$here/../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

pages=(README.md CHANGELOG.md docs/*.md)
awk -v folder="$work" -f "$here/blocks.awk" "${pages[@]}" >"$work/blocks"

checked=0 failed=0

# fail PAGE LINE WHY
fail() {
  echo "$1:$2: $3" >&2
  failed=$((failed + 1))
}

# as_code KIND [PAGE]: each such block as the body of a function block_N, from 1, with its includes before that.
as_code() {
  local number page line kind place
  while read -r number page line kind; do
    [[ $kind == "$1" && $page == "${2:-$page}" ]] || continue
    checked=$((checked + 1))
    place="#line $((line + 1)) \"$PWD/$page\""
    echo "$place" && sed '/^#include/!s/.*//' "$work/$number"
    echo "void block_$checked() {"
    echo "$place" && sed 's/^#include.*//; s/^int main() {/{/' "$work/$number"
    echo "}"
  done <"$work/blocks"
}

# finish WHAT: a test that found nothing to check has failed too.
finish() {
  echo "$checked $1 checked, $failed wrong"
  ((checked > 0 && failed == 0))
}
