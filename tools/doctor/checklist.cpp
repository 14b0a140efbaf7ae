#include "doctor/checklist.hpp"

#include <tutti/group/group_bootstrap.hpp>
#include <tutti/plan/shape.hpp>

namespace tutti::tools {

using detail::concat;

std::string without_rank_prefix(const std::exception& failure, int rank) {
    std::string text = failure.what();
    for (const std::string& prefix : {std::string("tutti: "), concat("rank ", rank, ": ")}) {
        if (text.starts_with(prefix)) text.erase(0, prefix.size());
    }
    return text.empty() ? "no cause was given" : text;
}

bool checklist::run(std::string_view name, std::string_view skip_reason, std::string_view remedy,
                    const std::function<std::string()>& check) {
    std::string note(skip_reason);
    std::string problem;
    alarm_.set(name, 3 * timeout_);
    try {
        if (skip_reason.empty()) note = check();
    } catch (const std::exception& failure) {
        problem = without_rank_prefix(failure, world_->rank());
    }
    alarm_.set(name, forever);

    const std::vector<std::string> problems = from_every_rank(problem);
    alarm_.set(concat("after ", name), 3 * timeout_);  // freeing GPU memory can hang too
    std::vector<int> failing = detail::counting(world_->size());
    std::erase_if(failing, [&](int rank) { return problems[static_cast<std::size_t>(rank)].empty(); });
    using enum check_result::outcome;
    check_result result{std::string(name), skip_reason.empty() ? ok : not_applicable, note, failing};
    if (!failing.empty()) {
        has_failed_ = true;
        result.is = failed;
        result.message =
            concat(problems[static_cast<std::size_t>(failing.front())], remedy.empty() ? "" : "\n", remedy);
    }
    if (world_->rank() == 0) results_->add(result);
    return result.is == ok;
}

int checklist::conclude() {
    if (world_->rank() == 0) results_->finish(true);
    world_->barrier();  // a launcher ends rank 0 as soon as another has failed
    return has_failed_ ? 1 : 0;
}

std::vector<std::string> checklist::from_every_rank(const std::string& own) const {
    const duration longest = 4 * timeout_;  // outlasts any check
    return detail::group_bootstrap(*detail::access::group_of(*world_), detail::call_kind::attach, longest)
        .all_gather(own);
}

}  // namespace tutti::tools
