#!/usr/bin/env bash
# Builds and runs a user's project against an install that has been moved, through pkg-config, and from a git URL.
set -euo pipefail
build=$1
project=$SOURCE/tests/package
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# CMake's default is make, which a machine that builds with Ninja need not have.
cached() { sed -n "s/^$1:[A-Z]*=//p" "$build/CMakeCache.txt"; }
generator=(-G "$(cached CMAKE_GENERATOR)" -DCMAKE_MAKE_PROGRAM="$(cached CMAKE_MAKE_PROGRAM)")

consume() {
  "$CMAKE" -S "$project" -B "$work/$1" "${generator[@]}" "${@:2}"
  "$CMAKE" --build "$work/$1"
  "$work/$1/consumer"
  if find "$work/$1" -name libraries.o | grep .; then echo "nvcc ran for a project that links no CUDA" && exit 1; fi
}

"$CMAKE" --install "$build" --prefix "$work/installed" >/dev/null
mv "$work/installed" "$work/prefix"
# The build has compiled the kernels already, so here nvcc need only parse them.
quick=$(nvcc --help 2>/dev/null | grep -om 1 -- --fdevice-syntax-only || true)
consume from-install -DCMAKE_PREFIX_PATH="$work/prefix" -DCMAKE_CUDA_ARCHITECTURES=80-virtual -DCMAKE_CUDA_FLAGS="$quick"
if [[ -d $build/tutti-cuda-build ]] && command -v nvcc; then
  "$CMAKE" --build "$work/from-install" --target cuda-consumer
  "$work/from-install/cuda-consumer"
fi
if [[ -e $build/bin/tutti ]]; then "$work/prefix/bin/tutti" run -n 2 "$work/from-install/consumer"; fi

read -ra flags < <(PKG_CONFIG_PATH=$work/prefix/share/pkgconfig pkg-config --cflags --libs tutti)
"$CXX" -std=c++20 -fsyntax-only "$project/second.cpp" "${flags[@]}"

"$CMAKE" -S "$project/c" -B "$work/c" "${generator[@]}" -DCMAKE_PREFIX_PATH="$work/prefix"
"$CMAKE" --build "$work/c"
libraries=$work/prefix/$(cached CMAKE_INSTALL_LIBDIR)
read -ra flags < <(PKG_CONFIG_PATH=$libraries/pkgconfig pkg-config --cflags --libs tutti-c)
cc -std=c99 -Wall -Wextra -Wpedantic -Werror "$SOURCE/examples/hello.c" -o "$work/hello" "${flags[@]}"
for program in "$work/c/hello" "$work/hello"; do
  "$program" | grep -x 'rank 0 of 1 starts at row 0 of 10, and rank 0 did best'
  if [[ ! -e $build/bin/tutti ]]; then continue; fi
  "$work/prefix/bin/tutti" run -n 3 "$program" | grep 'rank 2 of 3 starts at row 21 of 33, and rank 2 did best'
done
if nm -D --defined-only "$libraries/libtutti.so" | grep -v ' tutti_'; then echo "the C library exports those" && exit 1; fi

git init -q -b main "$work/repository"
cp -r "$SOURCE"/{CMakeLists.txt,LICENSE,cmake,include} "$work/repository"
git -C "$work/repository" add .
git -C "$work/repository" -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false commit -qm snapshot
consume from-git -DTUTTI_GIT_URL="file://$work/repository"
if find "$work/from-git" -name 'libtutti*' | grep .; then echo "a header-only project built a library" && exit 1; fi
"$CMAKE" --install "$work/from-git" --prefix "$work/theirs" >/dev/null
if find "$work/theirs" -path "$work/theirs/*tutti*" | grep .; then echo "tutti joined the project's install" && exit 1; fi
