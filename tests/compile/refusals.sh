#!/usr/bin/env bash
# Each misuse fails to compile, and the first error is tutti's own sentence.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

cat >"$work/prelude.hpp" <<'END'
#include <list>
#include <string>
#include <tutti/tutti.hpp>
#include <tutti/nccl.hpp>
#include <tutti/training.hpp>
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

compile() { "$CXX" "$1" -DTUTTI_SEPARATE_COMPILATION -I"$SOURCE/include" -fsyntax-only "${@:2}" "$work/cases.cpp" >"$work/output" 2>&1; }

# Line n of cases.cpp is case n, after the one that includes the prelude.
expected=("" "")
echo '#include "prelude.hpp"' >"$work/cases.cpp"
refused() {
  echo "void use_${#expected[@]}() { $2; }" >>"$work/cases.cpp"
  expected+=("$1")
}

if compile -std=c++17 -Wfatal-errors || ! grep -m1 error "$work/output" | grep -q 'tutti needs C++20'; then
  cat "$work/output" && exit 1
fi

refused '' 'world.all_reduce(constants, floats, tutti::avg)'
dropped_request=${#expected[@]}
refused '' 'world.async_barrier()'
refused 'avg needs a floating-point type' 'world.all_reduce(integers, tutti::avg)'
refused 'need bool or an integer type' 'world.all_reduce(floats, tutti::bit_or)'
refused 'no min or max' '(void)world.all_reduce(std::complex<float>(), tutti::min)'
refused 'pass your own function' '(void)world.all_reduce(point{}, tutti::sum)'
refused 'a function (T, T) -> T' 'world.all_reduce(floats, 5)'
refused 'must be a contiguous range' 'std::list<int> data; world.all_reduce(data, tutti::sum)'
refused 'must be a contiguous range' 'std::vector<bool> data; world.broadcast(data, 0)'
refused 'wrap a pointer' 'float* many = floats.data(); world.broadcast(many, 0)'
refused 'must be a contiguous range' 'struct { float* data() const; } view; world.broadcast(view, 0)'
refused 'must be a contiguous range' 'world.send(floats.begin(), 0)'
refused 'must be a contiguous range' 'world.send(std::ref(floats), 0)'
refused 'into a temporary' 'world.broadcast(1, 0)'
refused 'must not be a temporary' '(void)world.async_all_gather(1, integers)'
refused 'a scan has no avg' 'world.scan(floats, tutti::avg)'
refused 'only min and max' '(void)world.all_reduce(tutti::with_rank{1.0, 0}, tutti::sum)'
refused 'both be an any_span' 'world.all_gather(tutti::any_span(floats.data(), 1, 4), floats)'
refused 'an any_span takes' 'world.all_reduce(tutti::any_span(floats.data(), 1, 4), std::plus<>())'
refused 'an array_operator has a function' 'world.all_reduce(floats, tutti::array_operator{std::plus<float>()})'
refused 'need host memory' 'gpu.all_reduce(on_gpu, tutti::any_operator(tutti::sum), nullptr)'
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
refused 'an averager takes tensors of float' 'tutti::gradient_averager(world, {floats, integers})'
refused 'must not be const' 'tutti::broadcast_state(world, {integers, constants})'
refused 'tensors come as a list' 'tutti::broadcast_state(world, floats)'
refused 'are temporaries' 'tutti::parameter_averager(world, {std::vector<double>(3)}, {})'
refused 'a tensor is a contiguous range' 'std::list<int> data; tutti::check_replicas(world, {floats, data})'

# One compilation serves all. g++ says which line led to an error before it, and clang after it.
clang=$("$CXX" --version | grep -c clang || true)
compile -std=c++20 "$( ((clang)) && echo -ferror-limit=0 || echo -fmax-errors=0)" -ftemplate-backtrace-limit=0 || true
first_error_of() {
  awk -v clang="$clang" -v wanted="$1" '
    / error: / { error = $0 }
    match($0, /cases\.cpp:[0-9]+:[0-9]+:/) { split(substr($0, RSTART), place, ":"); line = place[2]; named = 1 }
    line == wanted && (clang ? named && error != "" : / error: /) { print error; exit }
    { named = 0 }' "$work/output"
}

for ((line = 2; line < ${#expected[@]}; ++line)); do
  found=$(first_error_of "$line")
  if [[ -z ${expected[line]} && -z $found ]] || [[ -n ${expected[line]} && $found == *"${expected[line]}"* ]]; then continue; fi
  echo "expected \"${expected[line]}\" for: $(sed -n "${line}p" "$work/cases.cpp")"
  echo "but the first error is: $found"
  exit 1
done
if ! grep -q "cases\.cpp:$dropped_request:.*warning: .*nodiscard" "$work/output"; then
  echo "dropping a request gives no warning" && exit 1
fi
