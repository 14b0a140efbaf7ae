// Every reduce kernel, on small whole numbers whose results are exact in every type.
#include <array>
#include <complex>
#include <cstring>
#include <vector>

#include "doctor/checks.hpp"

namespace tutti::tools {
namespace {

using detail::element;
using detail::operation;
using any_number = std::complex<double>;

constexpr std::size_t kernel_sources = 3;
constexpr std::size_t kernel_length = 1031;    // several blocks, and a tail after the wide loads
constexpr std::size_t kernel_stride = 17'408;  // holds that many of the widest type
constexpr double kernel_divisor = 4;

struct kernel_family {
    std::string_view name;
    std::vector<element> types;
    std::vector<operation> operators;
};

std::vector<kernel_family> kernel_families() {
    using enum element;
    using op = operation;
    const std::vector whole{op::sum, op::prod, op::min, op::max, op::bit_and, op::bit_or, op::bit_xor};
    const std::vector real{op::sum, op::prod, op::min, op::max, op::avg};
    return {{"kernels for bool", {boolean}, whole},
            {"kernels for signed integers", {int8, int16, int32, int64, int128}, whole},
            {"kernels for unsigned integers", {uint8, uint16, uint32, uint64, uint128}, whole},
            {"kernels for 16-bit floats", {float16, bfloat16}, real},
            {"kernels for float and double", {float32, float64}, real},
            {"kernels for complex numbers", {complex64, complex128}, {op::sum, op::prod, op::avg}}};
}

/// Never 0 but in a bool, so that no result hangs on the sign of a zero.
any_number known_input(element type, std::size_t source, std::size_t index) {
    const std::uint64_t mixed = ((index * kernel_sources) + source + 1) * 0x9e3779b97f4a7c15 >> 40;
    if (type == element::boolean) return static_cast<double>(mixed % 2);
    const bool is_unsigned = type >= element::uint8 && type <= element::uint128;
    const auto size = static_cast<double>(1 + (mixed % 5));
    return {is_unsigned || mixed % 2 == 0 ? size : -size, type >= element::complex64 ? 6 - size : 0};
}

any_number combined(operation op, any_number a, any_number b) {
    const int left = static_cast<int>(a.real());
    const int right = static_cast<int>(b.real());
    switch (op) {
        case operation::prod: return a * b;
        case operation::min: return std::min(left, right);
        case operation::max: return std::max(left, right);
        case operation::bit_and: return left & right;
        case operation::bit_or: return left | right;
        case operation::bit_xor: return left ^ right;
        default: return a + b;
    }
}

void store_number(element type, any_number value, std::byte* to) {
    const auto store = [&](auto typed) { std::memcpy(to, &typed, detail::size_of(type)); };
    const auto real = static_cast<float>(value.real());
    switch (type) {
        case element::boolean: return store(std::array<bool, 16>{real != 0});
        case element::float16: return store(std::array<float16, 8>{real});
        case element::bfloat16: return store(std::array<bfloat16, 8>{real});
        case element::float32:
        case element::complex64: return store(std::array<float, 4>{real, static_cast<float>(value.imag())});
        case element::float64:
        case element::complex128: return store(value);
        default: return store(std::array<std::int64_t, 2>{static_cast<std::int64_t>(real), real < 0 ? -1 : 0});
    }
}

bool kernel_is_right(const mirror& memory, element type, operation op, duration timeout) {
    const std::size_t size = detail::size_of(type);
    const std::span<std::byte> all = memory.twin();
    const std::span<std::byte> target = all.subspan(kernel_sources * kernel_stride, kernel_length * size);
    std::ranges::fill(target, std::byte{0x7e});
    std::vector<std::byte> right(target.size());
    for (std::size_t i = 0; i < kernel_length; ++i) {
        any_number total;
        for (std::size_t source = 0; source < kernel_sources; ++source) {
            const any_number value = known_input(type, source, i);
            store_number(type, value, &all[(source * kernel_stride) + (i * size)]);
            total = source == 0 ? value : combined(op, total, value);
        }
        store_number(type, op == operation::avg ? total / kernel_divisor : total, &right[i * size]);
    }

    const std::array<double, kernel_sources> scales{1, 1, 1};
    const detail::device_job job{.target = memory.on_device(target).data(),
                                 .strided = memory.on_device(all).data(),
                                 .stride = kernel_stride,
                                 .sources = kernel_sources,
                                 .bytes = target.size(),
                                 .scales = scales,
                                 .divisor = kernel_divisor};
    memory.upload(all);
    memory.gpu().check(memory.gpu().kernels().reducer(type, op)(job, memory.stream()), "start a reduction");
    memory.download(target);
    synchronize(memory, timeout);
    return std::ranges::equal(target, right);
}

std::string check_family(const kernel_family& family, const detail::device& gpu, duration timeout) {
    const mirror memory(gpu, (kernel_sources + 1) * kernel_stride);
    const detail::device::scope current(gpu);
    gpu.check(gpu.kernels().load(), "load tutti's kernels");
    std::vector<std::string> wrong;
    for (const element type : family.types) {
        for (const operation op : family.operators) {
            if (!kernel_is_right(memory, type, op, timeout))
                wrong.push_back(detail::concat(name_of(op), " of ", detail::name_of(type)));
        }
    }
    if (wrong.empty()) return {};
    detail::fail("wrong results from ", wrong.size(), " of ", family.types.size() * family.operators.size(),
                 " kernels on GPU ", gpu.ordinal(), ", first the ", wrong.front());
}

}  // namespace

bool check_reducers(checklist& list, const detail::device& gpu) {
    bool all_right = true;
    for (const kernel_family& family : kernel_families()) {
        if (!list.run(family.name, "", remedy_for_kernels, [&] { return check_family(family, gpu, list.timeout()); }))
            all_right = false;
    }
    return all_right;
}

}  // namespace tutti::tools
