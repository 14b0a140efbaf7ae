#!/usr/bin/env bash
# samples.sh console|output PROGRAMS: the sample output is what the programs in that folder print.
#   console       each line that starts with "$ " is run in this folder
#   text output   the scene that the fence names is played by scenes.sh, on two hosts of its own
# A line of "..." stands for any lines. With the first kind, the syntax of the `sh` blocks is checked too.
# shellcheck source=tests/docs/pages.sh
source "$(dirname "$0")/pages.sh"
wanted=$1 programs=$2

if [[ $wanted == output ]]; then
  scripts/cluster 1 -- true 2>/dev/null || { echo "skipped: network namespaces cannot be made here" && exit 77; }
  [[ -x $programs/tutti-hello ]] || { echo "skipped: this build has no examples" && exit 77; }
fi

# With no launcher's variables, and no setting of tutti's.
plainly() { env -i PATH="$programs:$PATH" timeout 60 "$@" </dev/null 2>&1 || true; }

replay() {
  sed -n 's/^\$ //p' "$1" | while read -r command; do
    echo "\$ $command"
    (cd "$here" && plainly bash -c "$command")
  done
}

masked() {
  sed -E 's/pid [0-9]+/pid N/g; s/; more ranks than cores//; /^waited for most/d
    /^([0-9]+ +h[01] |rank  host|link  |inside h[01]|h[01] to )/ { s/[0-9]+%/N%/; s/call [0-9]+/call N/; s/(h[01]) +[0-9]+ /\1 N /; s/[0-9]+ [kM]?B/N B/; s/ +/ /g }'
}
as_pattern() { sed 's/[][\\*?()|]/\\&/g; s/^\.\.\.$/*/'; }

while read -r number page line kind; do
  if [[ $wanted:$kind == console:sh ]] && ! bash -n "$work/$number"; then fail "$page" "$line" "this is not shell"; fi
  case $wanted:$kind in
    console:console) printed=$(replay "$work/$number" | masked) ;;
    "output:text output "*) printed=$(plainly scripts/cluster 2 -- bash "$here/scenes.sh" "${kind##* }" | masked) ;;
    *) continue ;;
  esac
  checked=$((checked + 1))
  shown=$(masked <"$work/$number")
  # shellcheck disable=SC2053 # it is a pattern
  if [[ $printed != $(as_pattern <<<"$shown") ]]; then
    fail "$page" "$line" "this is not what is printed"
    diff -u --label shown --label printed <(echo "$shown") <(echo "$printed") >&2 || true
  fi
done <"$work/blocks"
finish samples
