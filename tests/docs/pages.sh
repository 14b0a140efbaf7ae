# shellcheck shell=bash
# Sourced by each test. It goes to the repository's root, and leaves the pages' blocks in $work, listed in $work/blocks.
set -euo pipefail
export LC_ALL=C
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
cd "$here/../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

pages=(README.md docs/*.md)
awk -v folder="$work" -f "$here/blocks.awk" "${pages[@]}" >"$work/blocks"

checked=0 failed=0

# fail PAGE LINE WHY
fail() {
  echo "$1:$2: $3" >&2
  failed=$((failed + 1))
}

# finish WHAT: a test that found nothing to check has failed too.
finish() {
  echo "$checked $1 checked, $failed wrong"
  ((checked > 0 && failed == 0))
}
