// The buffers from `allocate`, which a rank's neighbours read in place.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "tutti/link/shm_segment.hpp"
#include "tutti/os/shared_memory.hpp"

namespace tutti::detail {

/// One rank's buffer: a page with a flag that says that its owner is done with it, then the data.
class shm_allocation {
public:
    shm_allocation() = default;
    explicit shm_allocation(std::shared_ptr<shared_memory> memory) : memory_(std::move(memory)) {}

    static memory_offer make(std::size_t count, std::size_t element_bytes) {
        const std::size_t installed = installed_memory();
        if (count > installed / element_bytes)
            fail<error_kind::system>("cannot allocate ", count, " elements of ", element_bytes, " bytes: its host has ",
                                     installed, " bytes");
        return make_shared_memory(page_size() + (count * element_bytes));
    }

    [[nodiscard]] std::span<std::byte> data() const { return memory_->bytes().subspan(header_); }
    explicit operator bool() const { return memory_ != nullptr; }
    [[nodiscard]] bool released() const { return flag().load() != 0; }

    /// Frees the data at once, though neighbours keep their mappings until their next `allocate`.
    void release() const {
        memory_->discard_from(header_);
        flag().store(1);
    }

private:
    [[nodiscard]] std::atomic<std::uint32_t>& flag() const { return *memory_->at<std::atomic<std::uint32_t>>(0); }

    std::shared_ptr<shared_memory> memory_;
    std::size_t header_ = page_size();
};

class shm_allocations {
public:
    /// Records one collective `allocate`: a buffer for each rank of the host.
    void add(const std::vector<shm_allocation>& by_rank) {
        std::erase_if(known_, [](const entry& each) { return each.buffer.released(); });
        ++latest_;
        for (std::size_t owner = 0; owner < by_rank.size(); ++owner) known_.push_back({latest_, owner, by_rank[owner]});
    }

    /// Where `data` lies among `owner`'s buffers; the default if in none.
    [[nodiscard]] shm_slot::elsewhere locate(std::size_t owner, std::span<const std::byte> data) const {
        for (const entry& each : known_) {
            if (each.owner != owner) continue;
            const std::span<std::byte> whole = each.buffer.data();
            const std::uintptr_t offset =
                reinterpret_cast<std::uintptr_t>(data.data()) - reinterpret_cast<std::uintptr_t>(whole.data());
            if (offset < whole.size() && data.size() <= whole.size() - offset)
                return {shm_slot::storage::allocation, offset, each.number};
        }
        return {};
    }

    /// Empty if the owner has released it.
    [[nodiscard]] std::span<const std::byte> find(std::size_t owner, std::uint64_t number) const {
        for (const entry& each : known_) {
            if (each.number == number && each.owner == owner) return each.buffer.data();
        }
        return {};
    }

private:
    struct entry {
        std::uint64_t number;
        std::size_t owner;
        shm_allocation buffer;
    };

    std::vector<entry> known_;
    std::uint64_t latest_ = 0;
};

}  // namespace tutti::detail
