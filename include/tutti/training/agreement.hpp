// Checking that all ranks hold the same list of facts, and naming those that do not.
#pragma once

#include <algorithm>
#include <functional>
#include <initializer_list>
#include <string>
#include <vector>

#include "tutti/core/majority_vote.hpp"
#include "tutti/cuda/tensor_checks.hpp"
#include "tutti/training/buckets.hpp"
#include "tutti/training/group_set.hpp"
#include "tutti/training/tensor_source.hpp"

namespace tutti::detail {

struct comparison {
    std::string_view label;
    std::string_view finding;
    std::string_view advice;

    /// Words for the first fact in which some ranks differ from most.
    std::function<std::string(std::size_t fact, std::uint64_t theirs, std::uint64_t usual)> describe;
};

/// Collective. While ranks agree it costs one all-gather of 8 bytes each. If not, all throw, and blame the minority.
inline void require_same(group_set& ranks, std::span<const std::uint64_t> facts, const comparison& words) {
    const training_group& world = ranks.world();
    std::uint64_t whole = facts.size();
    for (const std::uint64_t fact : facts) whole = mix_bits(whole + golden_step) ^ fact;
    const auto from_each = [&](std::uint64_t own) {
        return ranks.as_one([&] { return ranks.from_each(world, own, words.label); });
    };
    const std::vector<std::uint64_t> digests = from_each(whole);
    if (std::count(digests.begin(), digests.end(), whole) == world.size()) return;

    const std::vector<std::uint64_t> lengths = from_each(facts.size());
    const std::size_t longest = *std::max_element(lengths.begin(), lengths.end());
    std::vector<std::uint64_t> all(longest * lengths.size());
    const auto facts_of = [&](int rank) { return all.data() + (static_cast<std::size_t>(rank) * longest); };
    std::copy(facts.begin(), facts.end(), facts_of(world.rank()));
    ranks.as_one([&] { ranks.all_gather(world, all, words.label); });

    constexpr std::size_t most_lines = 8;
    majority_vote sides;
    for (int rank = 0; rank < world.size(); ++rank) {
        const std::uint64_t own = digests[static_cast<std::size_t>(rank)];
        sides.add(rank, [&](int other) { return digests[static_cast<std::size_t>(other)] == own; });
    }
    const std::vector<int>& most = sides.largest();
    const std::uint64_t* usual = facts_of(most.front());
    std::string text = concat("rank ", world.rank(), ": ", words.finding, " from ", name_ranks(most));
    std::size_t lines = 0;
    for (const std::vector<int>& each : sides.all()) {
        if (&each == &most || ++lines > most_lines) continue;
        const std::uint64_t* theirs = facts_of(each.front());
        std::size_t at = 0;
        while (at + 1 < longest && theirs[at] == usual[at]) ++at;
        text += concat("\n  ", name_ranks(each), ": ", words.describe(at, theirs[at], usual[at]));
    }
    throw error(error_kind::mismatch, concat(text, "\n", words.advice), sides.at_fault());
}

struct named_setting {
    template <class Value>
    named_setting(const char* called, Value given) : name(called), value(static_cast<std::uint64_t>(given)) {}

    const char* name;
    std::uint64_t value;
};

/// Collective. `label` names the call.
inline void require_same_arguments(group_set& ranks, std::string_view label,
                                   std::initializer_list<named_setting> settings, const tensor_spans& tensors) {
    std::vector<std::uint64_t> facts;
    for (const named_setting& each : settings) facts.push_back(each.value);
    facts.push_back(tensors.size());
    for (const typed_span& tensor : tensors)
        facts.insert(facts.end(), {static_cast<std::uint64_t>(tensor.type), tensor.count, tensor.layout});
    const auto describe = [&](std::size_t fact, std::uint64_t theirs, std::uint64_t usual) {
        if (fact < settings.size()) return concat("`", std::data(settings)[fact].name, "` differs");
        if (fact == settings.size()) return concat("the number of tensors is ", theirs, ", and not ", usual);
        const std::size_t tensor = (fact - settings.size() - 1) / 3;
        switch ((fact - settings.size() - 1) % 3) {
            case 0:
                return concat("tensor ", tensor, " holds ", name_of(static_cast<element>(theirs)), ", and not ",
                              name_of(static_cast<element>(usual)));
            case 1: return concat("tensor ", tensor, " has ", theirs, " values, and not ", usual);
            default: return concat("tensor ", tensor, " has another shape, type or memory format");
        }
    };
    require_same(ranks, facts,
                 {label, concat("the arguments of ", label, " differ"),
                  "Every rank must give the same settings, and tensors of the same sizes and types in the same order.",
                  describe});
}

/// Collective. The ranks' tensors have the same sizes. It waits for the GPU.
inline void require_same_values(group_set& ranks, const tensor_spans& tensors, std::string_view finding,
                                std::string_view advice) {
    const std::span<const std::uint64_t> digests = ranks.as_one([&] {
        ranks.work().follow_caller();
        const std::span<const std::uint64_t> fetched = ranks.work().digests_of(tensors);
        ranks.synchronize();
        return fetched;
    });
    const auto describe = [](std::size_t tensor, std::uint64_t /*theirs*/, std::uint64_t /*usual*/) {
        return concat("tensor ", tensor, " is the first with other bits");
    };
    require_same(ranks, digests, {"digests of tensors", finding, advice, describe});
}

/// Refuses a tensor in the wrong kind of memory.
inline void require_reachable(const group_set& ranks, const typed_span& values, std::size_t tensor) {
    if (values.count == 0) return;
    if (values.data == nullptr) ranks.refuse("tensor ", tensor, " is a null pointer");
    const std::string problem = ranks.work().why_unusable(values.data);
    if (!problem.empty()) ranks.refuse("tensor ", tensor, " is ", problem);
}

inline void require_reachable(const group_set& ranks, const tensor_spans& tensors) {
    for (std::size_t i = 0; i < tensors.size(); ++i) require_reachable(ranks, tensors[i], i);
}

/// Also refuses types that have no mean, and tensors that share memory, which would be weighted twice.
inline tensor_spans fit_for_averaging(const group_set& ranks, const tensor_spans& tensors) {
    require_reachable(ranks, tensors);
    for (std::size_t i = 0; i < tensors.size(); ++i) {
        if (can_be_averaged(tensors[i].type)) continue;
        ranks.refuse("tensor ", i, " holds ", name_of(tensors[i].type), ", which cannot be averaged\n",
                     "An averager takes float, double, bfloat16 and float16.");
    }
    if (const auto both = first_overlap(tensors))
        ranks.refuse("tensors ", both->first, " and ", both->second, " overlap\nList one that layers share only once.");
    return tensors;
}

/// Asks the source where a segment's tensor lies now. One that is not `needed` may be absent, and is then empty.
inline typed_span find_segment(const group_set& ranks, tensor_source& source, const bucket_layout& layout,
                               std::size_t index, bool needed) {
    const std::size_t tensor = layout.tensor_of[index];
    const typed_span& listed = layout.segments[index].values;
    const typed_span found = source.find(tensor, needed);
    if (!needed && found.count == 0) return found;
    if (found.count != listed.count || found.type != listed.type || found.layout != listed.layout) {
        ranks.refuse("tensor ", tensor, " has changed its size, type or memory format since the averager was made\n",
                     "Make a new one.");
    }
    if (found.data != listed.data) require_reachable(ranks, found, tensor);
    return found;
}

}  // namespace tutti::detail
