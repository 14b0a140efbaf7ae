#!/usr/bin/env bash
# names.sh PROGRAMS: the flags in the first column of a table are in --help, the manual's TUTTI_ names and the messages
# that troubleshooting.md lists are in the source, and options.md has every variable.
# shellcheck source=tests/docs/pages.sh
source "$(dirname "$0")/pages.sh"

for command in run bench topo plan doctor status; do "$1/tutti" "$command" --help; done >"$work/help"
# The example is not always built, and its source has its flags.
cat examples/training/train.cpp >>"$work/help"
# As one line, in which a string that is split over lines is whole again.
find include tools cmake python/src python/tutti CMakeLists.txt tests/CMakeLists.txt -type f ! -name '*.pyc' \
  -exec cat {} + | tr '\n' ' ' | sed -E 's/" +f?"//g' >"$work/source"

# quoted PAGE HEADER: "LINE:TEXT" for what is between backticks in the first column of tables with that header.
quoted() {
  # shellcheck disable=SC2016 # the backticks are Markdown's
  sed -E "/^\| ($2) \|/,/^\$/!s/.*//; s/ \| .*//" "$1" | grep -no '`[^`]*`' | tr -d '`'
}

# expect PAGE FILE GREP_FLAGS WHERE: each "LINE:TEXT" of the input is in the file.
expect() {
  while IFS=: read -r line text; do
    checked=$((checked + 1))
    grep -qF "$3" -- "$text" "$2" || fail "$1" "$line" "\"$text\" is not in $4"
  done
}

for page in "${pages[@]}"; do
  expect "$page" "$work/help" -w "any --help" < <(quoted "$page" flag | cut -d ' ' -f 1)
  expect "$page" "$work/source" -w "the source" < <(grep -noE 'TUTTI_[A-Z_0-9]+' "$page")
  expect "$page" "$work/source" -s "the source" < <(quoted "$page" message)
done
options=$(grep -rl '{"TUTTI_TIMEOUT"' include)
expect "$options" docs/options.md -w docs/options.md < <(grep -no '{"TUTTI_[A-Z_]*' "$options" | tr -d '{"')
finish names
