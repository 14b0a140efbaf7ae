// Refuses misuse before a call is numbered, so that the communicator stays as it was.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "tutti/core/buffer.hpp"
#include "tutti/core/error.hpp"
#include "tutti/plan/call_shape.hpp"

namespace tutti::detail {

class argument_check {
public:
    argument_check(int rank, int size, call& what) : rank_(rank), size_(size), call_(&what) {}

    /// Where one range was given for both a block and the whole, this narrows the call's buffer to that block. A buffer
    /// that this rank ignores is emptied.
    [[nodiscard]] call_shape run() const {
        call_shape shape = shape_of(*call_);
        const call_kind kind = call_->kind;
        const bool from_any = call_->by_tag && call_->root == any_source;
        if ((has_root(kind) || is_pair(kind)) && (call_->root < 0 || call_->root >= size_) && !from_any)
            refuse(is_pair(kind) ? "the peer is " : "the root is ", call_->root, ", but ranks go from 0 to ",
                   size_ - 1);
        if (has_blocks(kind)) {
            kind == call_kind::all_to_all ? check_all_to_all(shape) : check_blocks(shape);
        } else if (is_pair(kind)) {
            kind == call_kind::send ? void(call_->out = {}) : void(call_->in = {});
            shape.block_bytes = call_->in.size() + call_->out.size();
        } else {
            // Such a rank writes nothing.
            if (kind == call_kind::reduce && rank_ != call_->root)
                call_->out = {const_cast<std::byte*>(call_->in.data()), call_->in.size()};
            if (call_->in.size() != call_->out.size())
                refuse("`in` has ", elements(call_->in.size()), " elements, and `out` ", elements(call_->out.size()));
            shape.block_bytes = call_->in.size();
            shape.in_place = same_or_apart(call_->in, call_->out);
        }
        return shape;
    }

    /// Whether they are the same; refuses a partial overlap.
    [[nodiscard]] bool same_or_apart(std::span<const std::byte> in, std::span<const std::byte> out) const {
        if (same_range(in, out)) return true;
        if (overlap(in, out)) refuse("`in` and `out` overlap in part. They must be the same range, or apart.");
        return false;
    }

    /// After `run`: calls `visit(pointer)` for each buffer that has elements.
    template <class Visit>
    void for_each_buffer(Visit visit) const {
        if (!call_->in.empty()) visit(call_->in.data());
        if (!call_->out.empty() && (call_->in.empty() || call_->in.data() != call_->out.data()))
            visit(call_->out.data());
    }

    template <class... Parts>
    [[noreturn]] void refuse(const Parts&... cause) const {
        refuse_with({format_argument(cause)...});
    }

private:
    struct block {
        std::size_t offset;
        std::size_t bytes;
    };

    [[nodiscard]] std::size_t elements(std::size_t bytes) const { return bytes / call_->element_bytes; }

    [[noreturn, gnu::cold, gnu::noinline]] void refuse_with(std::initializer_list<format_argument> cause) const {
        throw refusal(rank_, concat(name_of(call_->kind), ": ", join_arguments(cause)));
    }

    /// This rank's block of a buffer that has one for each rank.
    [[nodiscard]] block own_block(std::string_view name, std::size_t bytes,
                                  std::vector<std::size_t> block_counts::* side) const {
        const auto size = static_cast<std::size_t>(size_);
        const auto rank = static_cast<std::size_t>(rank_);
        if (call_->counts == nullptr) {
            if (elements(bytes) % size != 0)
                refuse("`", name, "` has ", elements(bytes), " elements, which is not an equal block for each of ",
                       size, " ranks");
            return {bytes / size * rank, bytes / size};
        }
        const std::vector<std::size_t>& counts = call_->counts->*side;
        if (counts.size() != size) refuse("there are ", counts.size(), " counts for ", size, " ranks");
        block own{0, counts[rank]};
        std::size_t total = 0;
        for (std::size_t each = 0; each < size; total += counts[each++]) {
            if (each == rank) own.offset = total;
        }
        if (total != bytes)
            refuse("`", name, "` has ", elements(bytes), " elements, but its counts add up to ", elements(total));
        return own;
    }

    void check_blocks(call_shape& shape) const {
        const bool collects = call_->kind == call_kind::all_gather || call_->kind == call_kind::gather;
        const std::span<const std::byte> all = collects ? call_->out : call_->in;
        std::span<const std::byte> one = collects ? call_->in : call_->out;
        shape.block_bytes = one.size();
        if (has_root(call_->kind) && rank_ != call_->root)
            return collects ? void(call_->out = {}) : void(call_->in = {});

        const block own = own_block(collects ? "out" : "in", all.size(), &block_counts::input);
        if (same_range(all, one)) {
            one = all.subspan(own.offset, own.bytes);
            collects ? void(call_->in = one) : void(call_->out = call_->out.subspan(own.offset, own.bytes));
        }
        if (one.size() != own.bytes) {
            refuse(collects ? "`in` has " : "`out` has ", elements(one.size()), " elements, but this rank's block of ",
                   collects ? "`out`, which has " : "`in`, which has ", elements(all.size()), ", is ",
                   elements(own.bytes));
        }
        shape.counted = call_->counts != nullptr;
        shape.block_bytes = all.size() / static_cast<std::size_t>(size_);
        shape.in_place = same_range(one, all.subspan(own.offset, own.bytes));
        if (!shape.in_place && overlap(one, all))
            refuse("`in` and `out` overlap, and neither is this rank's own block of the other");
    }

    void check_all_to_all(call_shape& shape) const {
        const block sent = own_block("in", call_->in.size(), &block_counts::input);
        const block kept = own_block("out", call_->out.size(), &block_counts::output);
        if (sent.bytes != kept.bytes)
            refuse("this rank's block is ", elements(sent.bytes), " elements of `in`, but ", elements(kept.bytes),
                   " of `out`");
        shape.counted = call_->counts != nullptr;
        shape.block_bytes = shape.counted ? 0 : sent.bytes;
        shape.in_place = same_or_apart(call_->in, call_->out);
        if (shape.in_place && shape.counted && call_->counts->input != call_->counts->output)
            refuse("in place, the counts of `in` and `out` must be the same");
    }

    int rank_;
    int size_;
    call* call_;
};

}  // namespace tutti::detail
