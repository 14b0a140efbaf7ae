#include "errors.hpp"

#include <c10/util/Exception.h>

#include <array>
#include <deque>
#include <mutex>

#include "per_process.hpp"

namespace tutti::pytorch {
namespace {

struct recent_errors {
    static constexpr std::size_t most = 1024;

    std::mutex mutex;
    std::deque<error> newest_first;
};

}  // namespace

std::exception_ptr for_pytorch(const std::exception_ptr& failure) {
    if (!failure) return nullptr;
    try {
        std::rethrow_exception(failure);
    } catch (const error& own) {
        auto& known = per_process<recent_errors>();
        const std::lock_guard lock(known.mutex);
        std::erase_if(known.newest_first,
                      [&](const error& each) { return std::string_view(each.what()) == own.what(); });
        known.newest_first.push_front(own);
        if (known.newest_first.size() > recent_errors::most) known.newest_first.pop_back();
        const c10::SourceLocation here{__func__, __FILE__, __LINE__};
        return std::make_exception_ptr(c10::DistBackendError(here, own.what()));
    } catch (...) {
        return failure;
    }
}

std::optional<error> error_behind(std::string_view message) {
    auto& known = per_process<recent_errors>();
    const std::lock_guard lock(known.mutex);
    for (const error& each : known.newest_first) {
        if (message.find(each.what()) != std::string_view::npos) return each;
    }
    return std::nullopt;
}

std::string_view name_of(error_kind kind) {
    constexpr std::array names{"other",  "usage",      "system",  "mismatch", "died",    "left",
                               "silent", "connection", "timeout", "deadlock", "aborted", "excluded"};
    static_assert(names.size() == static_cast<std::size_t>(error_kind::excluded) + 1);
    return names[static_cast<std::size_t>(kind)];
}

}  // namespace tutti::pytorch
