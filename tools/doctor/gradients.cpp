// The gradient kernels, on numbers that every wire type holds exactly.
#include <array>
#include <cmath>
#include <limits>
#include <tutti/cuda.hpp>

#include "doctor/checks.hpp"

namespace tutti::tools {
namespace {

template <class Wire>
class gradient_check {
public:
    gradient_check(const detail::device& gpu, duration timeout)
        : timeout_(timeout),
          memory_(gpu, sizeof(readings)),
          seen_(std::construct_at(reinterpret_cast<readings*>(memory_.twin().data()))),
          bucket_(gpu.ordinal(), {tensor(0, first_length), tensor(first_length, length - first_length)}) {}

    void run() {
        double squares = 0;
        for (std::size_t i = 0; i < length; ++i) {
            seen_->values[i] = gradient(i);
            squares += std::pow(gradient(i) / 2, 2);
        }
        pack_and_unpack();
        for (std::size_t i = 0; i < length; ++i) {
            const std::size_t place = i < first_length ? i : i + padding;
            require(static_cast<float>(seen_->packed[place]) == 2 * gradient(i), "pack gave wrong values");
        }
        require(values_are_scaled_by(0.5), "unpack gave wrong values");
        require(is_near(seen_->summary.norm, std::sqrt(squares)) && seen_->summary.finite, "unpack gave a wrong norm");

        bucket_.clip(1, memory_.stream());
        read_back();
        require(values_are_scaled_by(0.5 / std::sqrt(squares)), "clip gave wrong values");

        seen_->values.back() = std::numeric_limits<float>::infinity();
        pack_and_unpack();
        require(!seen_->summary.finite, "unpack missed an infinity");
    }

private:
    // The first tensor needs padding, and the second starts unaligned and takes more than one block.
    static constexpr std::size_t first_length = 7;
    static constexpr std::size_t padding = 1;
    static constexpr std::size_t length = 4200;

    struct readings {
        std::array<float, length> values;
        std::array<Wire, length + padding> packed;
        gradient_summary summary;
    };

    static float gradient(std::size_t index) { return static_cast<float>(index % 61) - 30; }
    static bool is_near(double value, double right) { return std::abs(value - right) <= 1e-5 * std::abs(right); }

    template <class T>
    static std::span<std::byte> bytes_of(T& part) {
        return std::as_writable_bytes(std::span(&part, 1));
    }

    [[nodiscard]] device_span<float> tensor(std::size_t first, std::size_t count) const {
        return {reinterpret_cast<float*>(memory_.on_device(bytes_of(seen_->values)).data()) + first, count};
    }

    void pack_and_unpack() {
        memory_.upload(bytes_of(seen_->values));
        bucket_.pack(memory_.stream(), 2);
        bucket_.unpack(memory_.stream(), 4);
        read_back();
    }

    void read_back() const {
        memory_.download(bytes_of(seen_->values));
        memory_.fetch(bytes_of(seen_->packed), bucket_.data().data());
        memory_.fetch(bytes_of(seen_->summary), bucket_.summary());
        synchronize(memory_, timeout_);
    }

    [[nodiscard]] bool values_are_scaled_by(double factor) const {
        for (std::size_t i = 0; i < length; ++i) {
            if (!is_near(seen_->values[i], factor * gradient(i))) return false;
        }
        return true;
    }

    void require(bool right, std::string_view otherwise) const {
        if (!right) detail::fail(otherwise, " on GPU ", memory_.gpu().ordinal());
    }

    duration timeout_;
    mirror memory_;
    readings* seen_;
    gradient_bucket<Wire> bucket_;
};

template <class Wire>
void check_wire(checklist& list, const detail::device& gpu) {
    const std::string name =
        detail::concat("gradient pack, unpack, clip: ", detail::name_of(detail::element_of<Wire>()));
    list.run(name, "", remedy_for_kernels, [&] {
        gradient_check<Wire>(gpu, list.timeout()).run();
        return std::string();
    });
}

}  // namespace

void check_gradients(checklist& list, const detail::device& gpu) {
    check_wire<float>(list, gpu);
    check_wire<bfloat16>(list, gpu);
    check_wire<float16>(list, gpu);
}

}  // namespace tutti::tools
