#!/usr/bin/env bash
# Each misuse fails to compile, and the first error is tutti's own sentence.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

cat >"$work/prelude.hpp" <<'END'
#include <list>
#include <string>
#include <tutti/nccl.hpp>
struct point { float x, y; };
struct no_forms {};
struct wire {
  int rank(), size();
  bool try_send(tutti::route, const tutti::envelope&, std::span<const std::byte>);
  bool try_receive(tutti::route, std::span<std::byte>, tutti::arrival&);
};
extern tutti::basic_communicator<wire> own;
extern tutti::communicator world;
extern tutti::nccl::communicator gpu;
extern tutti::device_span<float> on_gpu;
extern std::vector<int> integers;
extern std::vector<float> floats;
extern const std::vector<float> constants;
END

# g++ finds a precompiled header by itself, which makes each case take a moment.
if ! "$CXX" --version | grep -q clang; then
  "$CXX" -std=c++20 -I"$SOURCE/include" "$work/prelude.hpp" -o "$work/prelude.hpp.gch"
fi

compile() {
  printf '#include "prelude.hpp"\nvoid use() { %s; }\n' "$1" >"$work/case.cpp"
  "$CXX" "${@:2}" -I"$SOURCE/include" -fsyntax-only "$work/case.cpp" >"$work/output" 2>&1
}

refused() {
  if compile "$2" "${3:--std=c++20}" || ! grep -m1 'error' "$work/output" | grep -qF "$1"; then
    echo "expected \"$1\" for: $2"
    cat "$work/output"
    exit 1
  fi
}

compile 'world.all_reduce(constants, floats, tutti::avg)' -std=c++20
refused 'tutti needs C++20' '' -std=c++17
refused 'avg needs a floating-point type' 'world.all_reduce(integers, tutti::avg)'
refused 'need bool or an integer type' 'world.all_reduce(floats, tutti::bit_or)'
refused 'no min or max' '(void)world.all_reduce(std::complex<float>(), tutti::min)'
refused 'pass your own function' '(void)world.all_reduce(point{}, tutti::sum)'
refused 'a function (T, T) -> T' 'world.all_reduce(floats, 5)'
refused 'must be a contiguous range' 'std::list<int> data; world.all_reduce(data, tutti::sum)'
refused 'must be a contiguous range' 'std::vector<bool> data; world.broadcast(data, 0)'
refused 'must be a contiguous range' 'int one = 0; world.broadcast(one, 0)'
refused 'wrap a pointer' '(void)world.all_reduce(floats.data(), tutti::sum)'
refused 'trivially copyable' 'std::vector<std::string> data; world.broadcast(data, 0)'
refused 'must not be const' 'world.all_reduce(constants, tutti::sum)'
refused 'the same element type' 'world.all_gather(integers, floats)'
refused 'into a temporary' 'world.all_reduce(std::vector<int>(3), tutti::sum)'
refused 'must not be a temporary' '(void)world.async_send(std::vector<int>(3), 0)'
refused 'a range of integers' 'world.all_gather(floats, floats, constants)'
refused 'with a stream after' 'gpu.all_reduce(on_gpu, tutti::sum)'
refused 'with a stream after' 'world.broadcast(on_gpu, 0)'
refused 'must not be const' 'gpu.recv(tutti::device_span<const float>(on_gpu), 0, nullptr)'
refused 'nvcc must compile this file' 'gpu.all_reduce(on_gpu, std::plus<float>(), nullptr)'
refused 'cannot be split' '(void)own.split(0, 0)'
refused 'needs a static function' 'world.all_reduce<no_forms>(floats, tutti::sum)'
refused 'three levels at most' 'using two = tutti::hierarchical<tutti::ring, tutti::tree>; (void)world.plan<tutti::hierarchical<two, two>>(8)'
