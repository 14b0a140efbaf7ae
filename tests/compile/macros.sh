#!/usr/bin/env bash
# macros.sh FLAGS...: each public header compiles after macros with ordinary names, and leaves them as they were.
set -euo pipefail
cd "$SOURCE/include"

{
  cat <<'END'
#include <curses.h>
#include <term.h>
// As Qt has them
#define emit
#define foreach(variable, container) for (variable : container)
#define forever for (;;)
#define signals public
#define slots
// and as code from Windows does.
#define far
#define interface struct
#define max(a, b) ((a) > (b) ? (a) : (b))
#define min(a, b) ((a) < (b) ? (a) : (b))
#define near
END
  # Each needs its own guard, so one that includes another comes after it.
  printf '#include <tutti/%s>\n' tutti.h {tutti,compose,cuda,nccl,training,implementation}.hpp
  if (($# > 0)); then echo '#include <tutti/mpi.hpp>'; fi
  echo 'interface widget { signals: void done(); public slots: int run() { timeout(min(lines, 1)); forever return 0; } };'
} | "$CXX" -std=c++20 -DTUTTI_SEPARATE_COMPILATION -I. "$@" -fsyntax-only -x c++ -
