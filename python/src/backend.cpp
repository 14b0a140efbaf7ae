// How a backend begins, makes others and ends. Its calls are in backend_calls.cpp.
#include "backend.hpp"

#include <algorithm>
#include <cstdio>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <utility>

#include "errors.hpp"
#include "gpu_libraries.hpp"
#include "interpreter.hpp"
#include "joint_work.hpp"
#include "timeout.hpp"
#include "tutti/os/process.hpp"

namespace tutti::pytorch {

backend::backend(std::shared_ptr<group> ranks, backend_settings given, std::chrono::milliseconds timeout)
    : backend(nullptr, ranks->host().rank(), ranks->host().size(), std::move(given), timeout) {
    group_ = std::move(ranks);
}

backend::backend(c10::intrusive_ptr<c10d::Store> store, int rank, int size, backend_settings given,
                 std::chrono::milliseconds timeout)
    : Backend(rank, size),
      options_(c10::make_intrusive<backend_options>(timeout)),
      settings_(std::move(given)),
      store_(std::move(store)),
      // The handles of a set are sorted, which so keeps the ranks in order.
      handle_(detail::concat("tutti:", 1'000'000'000 + rank, ":", detail::random_token())) {
    settings_.sees_gpus = settings_.sees_gpus && gpu_libraries() != nullptr;
    init();
}

backend::~backend() {
    try {
        if (group_) group_->close(group::timeout_at_exit);
    } catch (const std::exception& failure) {
        static_cast<void>(std::fprintf(stderr, "%s\n", failure.what()));
        forbid_successful_exit();
    }
}

const std::shared_ptr<group>& backend::ranks() const {
    if (!group_) detail::fail_usage("this process group has no ranks until a reconfigure has succeeded");
    return group_;
}

c10::intrusive_ptr<c10d::Backend> backend::subgroup(const std::vector<int>& members, std::string_view name,
                                                    std::chrono::milliseconds timeout) {
    return for_pytorch([&] {
        return c10::make_intrusive<backend>(ranks()->subgroup(members, name, settings_for(timeout).timeout), settings_,
                                            timeout);
    });
}

c10::intrusive_ptr<c10d::Backend> backend::split(const c10::intrusive_ptr<c10d::Store>& /*store*/,
                                                 const std::vector<int>& ranks,
                                                 const c10::intrusive_ptr<Options>& options) {
    if (!detail::contains(ranks, rank_)) return nullptr;
    c10::intrusive_ptr<Backend> part = subgroup(ranks, "split", options->timeout);
    const std::vector<std::uint64_t>& own = options_->global_ranks_in_group;
    for (const int rank : ranks) {
        const auto place = static_cast<std::size_t>(rank);
        part->getBackendOptions()->global_ranks_in_group.push_back(place < own.size() ? own[place] : place);
    }
    return part;
}

c10::intrusive_ptr<c10d::Backend> backend::merge(const c10::intrusive_ptr<c10d::Store>& store,
                                                 const c10::intrusive_ptr<Options>& options, const int& rank,
                                                 const int& size) {
    return c10::make_intrusive<backend>(connect_through(store, rank, size, options->timeout, settings_), settings_,
                                        options->timeout);
}

/// PyTorch then destroys or aborts this group, as the flags say.
c10::intrusive_ptr<c10d::Backend> backend::shrink(const std::vector<std::int64_t>& excluded, int /*flags*/,
                                                  const c10::intrusive_ptr<Options>& options) {
    const auto stays = [&](int rank) { return std::ranges::find(excluded, rank) == excluded.end(); };
    return subgroup(detail::ranks_where(size_, stays), "shrink", options ? options->timeout : options_->timeout);
}

#if TUTTI_SINCE_TORCH_2(14)
work_handle backend::reconfigure(const c10d::ReconfigureOptions& options) {
    std::vector<std::string> handles;
    std::visit([&](const auto& given) { handles.assign(given.begin(), given.end()); }, options.handles);
    std::vector<std::string> sorted = handles;
    std::ranges::sort(sorted);
    if (!std::holds_alternative<std::vector<std::string>>(options.handles)) handles = sorted;
    const auto rank = static_cast<int>(std::ranges::find(handles, handle_) - handles.begin());
    const auto size = static_cast<int>(handles.size());
    for_pytorch([&] {
        if (!store_) detail::fail_usage("reconfigure needs a group that was made with enable_reconfigure=True");
        if (rank == size || std::ranges::adjacent_find(sorted) != sorted.end())
            detail::fail_usage("reconfigure: the handles must differ, and include this rank's");
        abort();
        if (const std::shared_ptr<group> old = std::exchange(group_, nullptr)) old->close(group::timeout_at_exit);
    });
    const auto store = c10::make_intrusive<c10d::PrefixStore>(detail::concat("reconfigure/", options.uuid), store_);
    group_ = connect_through(store, rank, size, options.timeout.value_or(options_->timeout), settings_);
    group_->host().timeout = settings_for(options_->timeout).timeout;
    rank_ = rank;
    size_ = size;
    collectives_ = 0;
    options_->global_ranks_in_group.clear();
    log_ = {};
    return c10::make_intrusive<joint_work>(rank_, std::vector<work_handle>());
}
#endif

void backend::setTimeout(std::chrono::milliseconds timeout) {
    options_->timeout = timeout;
    if (group_) group_->host().timeout = limit_of(timeout);
}

c10d::ErrorType backend::getError() {
    if (!group_ || group_->is_usable()) return c10d::ErrorType::SUCCESS;
    *group_->host().has_reported_failure = true;
    return c10d::ErrorType::COMM_ERROR;
}

void backend::eagerConnectSingleDevice(at::Device device) {
    if (group_ && !device.is_cpu() && !settings_.stands_for_gloo) for_pytorch([&] { group_->gpu().connect(device); });
}

void backend::abort() {
    if (!group_) return;
    *group_->host().has_reported_failure = true;
    group_->give_up("called abort()");
}

void backend::shutdown() {
    if (group_) for_pytorch([&] { group_->close(forever); });
}

}  // namespace tutti::pytorch
