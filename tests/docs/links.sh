#!/usr/bin/env bash
# Every relative link leads to a file, and every #anchor to a heading. So does every page that other files name.
# shellcheck source=tests/docs/pages.sh
source "$(dirname "$0")/pages.sh"

# The page with its blocks blanked out.
# shellcheck disable=SC2016 # the backticks are Markdown's
prose() { sed '/^```./,/^```$/s/.*//' "$1"; }

# As GitHub makes them from headings.
anchors() { prose "$1" | sed -En 's/^#+ //p' | tr '[:upper:]' '[:lower:]' | sed 's/[^a-z0-9_ -]//g; s/ /-/g'; }

# check PAGE LINE FILE ANCHOR
check() {
  checked=$((checked + 1))
  if [[ ! -e $3 ]]; then
    fail "$1" "$2" "there is no $3"
  elif [[ $4 ]] && ! grep -qxF -- "$4" <<<"$(anchors "$3")"; then
    fail "$1" "$2" "$3 has no heading for #$4"
  fi
}

for page in "${pages[@]}"; do
  while IFS=: read -r line link; do
    [[ $link != *://* ]] || continue
    IFS='#' read -r file anchor <<<"${link:2:-1}"
    check "$page" "$line" "$(dirname "$page")/${file:-$(basename "$page")}" "$anchor"
  done < <(prose "$page" | grep -noE '\]\([^)]*\)')
done

while IFS=':#' read -r source line file anchor; do
  check "$source" "$line" "$file" "$anchor"
done < <(grep -rInoE 'docs/[a-z_]+\.md(#[a-z0-9_-]+)?' .ci bench cmake examples include python scripts tests tools ./*.toml)
finish links
