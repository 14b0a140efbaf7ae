// A host communicator behind a few virtual calls, so that the code for GPUs is compiled once for all transports.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "tutti/engine/engine.hpp"
#include "tutti/engine/request.hpp"

namespace tutti::detail {

class host_link {
public:
    virtual ~host_link() = default;

    virtual void run(const call& what, duration timeout) = 0;
    virtual request start(const call& what, duration timeout) = 0;
    /// While no call is under way: takes in the other ranks' notices, where no thread does that.
    virtual void tend() = 0;

    [[nodiscard]] virtual ledger& books() = 0;
    [[nodiscard]] virtual const group_shape& shape() const = 0;
    [[nodiscard]] virtual bool allows_thread() const = 0;

    /// Every rank's `own`, in rank order.
    [[gnu::cold]] std::vector<std::string> from_every_rank(const std::string& own, duration timeout) {
        const auto gather = [&](const void* in, void* out, std::size_t bytes) {
            run({.shape = {.block_bytes = bytes, .kind = call_kind::all_gather},
                 .input = static_cast<const std::byte*>(in),
                 .output = static_cast<std::byte*>(out),
                 .part_of = call_kind::attach},
                timeout);
        };
        std::vector<std::uint64_t> lengths(static_cast<std::size_t>(shape().size));
        const std::uint64_t length = own.size();
        gather(&length, lengths.data(), sizeof length);
        std::string padded = own;
        padded.resize(*std::max_element(lengths.begin(), lengths.end()));
        std::string all(padded.size() * lengths.size(), '\0');
        gather(padded.data(), all.data(), padded.size());
        std::vector<std::string> each;
        each.reserve(lengths.size());
        for (const std::uint64_t bytes : lengths) each.push_back(all.substr(each.size() * padded.size(), bytes));
        return each;
    }
};

/// `Door` is a front door that it then owns, or a reference to one.
template <class Door>
class link_through final : public host_link {
public:
    explicit link_through(Door door) : door_(std::forward<Door>(door)) {
        door_.group().with_transport([&](const auto& wire) { allows_thread_ = thread_may_use(wire); });
    }

    void run(const call& what, duration timeout) override {
        door_.group().set_timeout(timeout);
        door_.group().run(what);
    }

    request start(const call& what, duration timeout) override {
        door_.group().set_timeout(timeout);
        return request(door_.group().start(what));
    }

    void tend() override {
        door_.group().with_transport([](auto& wire) { detail::tend(wire); });
    }

    [[nodiscard]] ledger& books() override { return door_.group().books(); }
    [[nodiscard]] const group_shape& shape() const override { return door_.shape(); }
    [[nodiscard]] bool allows_thread() const override { return allows_thread_; }

private:
    Door door_;
    bool allows_thread_ = true;
};

}  // namespace tutti::detail
