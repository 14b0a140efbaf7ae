// Where the buffers of a trial lie, and how its call is made there.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "bench/trial.hpp"

namespace tutti::tools {

class venue {
public:
    venue() = default;
    venue(const venue&) = delete;
    venue& operator=(const venue&) = delete;
    virtual ~venue() = default;

    /// For a trial to fill and to read.
    [[nodiscard]] virtual std::array<byte_span, 2> buffers() = 0;

    virtual void fill(trial& attempt) = 0;

    /// May return before the call has ended.
    virtual void call(const trial& attempt) = 0;

    /// Waits for every call.
    virtual void finish() = 0;

    /// After `fill` and one `call`: how many of this rank's elements are wrong.
    [[nodiscard]] virtual std::uint64_t count_wrong(const trial& attempt) = 0;
};

/// Each buffer has `room` bytes. With `shared` they come from `allocate`.
std::unique_ptr<venue> host_venue(communicator& world, std::size_t room, bool shared);

}  // namespace tutti::tools
