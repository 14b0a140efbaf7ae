#include "group.hpp"

#include <chrono>
#include <mutex>
#include <utility>

#include "ctrl_c.hpp"
#include "finisher.hpp"
#include "host_work.hpp"
#include "interpreter.hpp"
#include "joint_work.hpp"
#include "subgroup.hpp"

namespace tutti::pytorch {
namespace {

/// The groups that are open, oldest first, after adding one if it is given.
std::vector<std::shared_ptr<group>> open_groups(const std::shared_ptr<group>& another = nullptr) {
    static std::mutex mutex;
    static auto& known = *new std::vector<std::weak_ptr<group>>;  // the watcher of Ctrl-C outlasts static objects
    std::vector<std::shared_ptr<group>> alive;
    const std::lock_guard lock(mutex);
    std::erase_if(known, [](const auto& each) { return each.expired(); });
    if (another) known.push_back(another);
    for (const auto& each : known) {
        if (auto held = each.lock(); held && !held->host().in_forked_child()) alive.push_back(std::move(held));
    }
    return alive;
}

std::string footnote_for(host_path& path) {
    constexpr int most_listed = 16;
    std::string listed;
    bool renumbered = false;
    path.with_door([&](auto& door) {
        const detail::group_links& links = door.group().books().links();
        for (int rank = 0; rank < links.size(); ++rank) {
            renumbered = renumbered || links.at(rank).world_rank != rank;
            if (rank < most_listed) listed += detail::concat(rank == 0 ? "" : ", ", links.at(rank).world_rank);
        }
    });
    if (!renumbered) return "";
    return detail::concat("\nRanks count within the process group of world ranks ", listed,
                          path.size() > most_listed ? " and so on." : ".");
}

}  // namespace

std::shared_ptr<group> group::open(communicator ranks) {
    // A forked child has a copy of the object, but not of its threads.
    const std::shared_ptr<group> made(new group(std::move(ranks)), [](group* ended) {
        if (!ended->host().in_forked_child()) delete ended;
    });
    open_groups(made);
    return made;
}

void group::close_all() {
    const std::vector<std::shared_ptr<group>> all = open_groups();
    std::exception_ptr interruption;
    for (auto each = all.rbegin(); each != all.rend(); ++each) {
        try {
            if (interruption) (*each)->give_up("was interrupted by a signal");
            (*each)->close();
        } catch (...) {
            interruption = std::current_exception();
        }
    }
    if (interruption) std::rethrow_exception(interruption);
}

void group::heed_ctrl_c() {
    watch_for_ctrl_c([] {
        for (const std::shared_ptr<group>& each : open_groups()) {
            each->gpu().give_up("was interrupted by Ctrl-C");
            if (each->host().has_calls_under_way()) each->host().give_up("was interrupted by Ctrl-C");
        }
    });
}

group::group(communicator ranks)
    : host_(std::make_shared<host_path>(std::move(ranks))),
      mail_(*host_),
      footnote_(footnote_for(*host_)),
      gpu_(*host_, mail_, footnote_) {}

work_handle group::run(job collective, bool in_background, std::optional<duration> timeout) {
    if (!collective.device.is_cpu())
        return on_gpu(std::move(collective), device_path::everyone, in_background, timeout.value_or(host_->timeout));
    host_->require_usable();
    // A future's callback may wait for this call's future, which the same thread would have to complete.
    const bool waits = !in_background || finisher::is_this_thread();
    const c10::intrusive_ptr<host_work> work = host_work::open(std::move(collective), host_, footnote_);
    std::exception_ptr refusal;
    std::size_t started = 0;
    for (const transfer& each : work->transfers()) {
        try {
            if (!refusal)
                host_->start(each, [it = work.get()](const auto& failure) { it->end_part(failure); }, timeout, waits);
            ++started;
        } catch (const std::exception& cause) {
            refusal = std::current_exception();
            if (started > 0) host_->give_up(detail::concat("could make only part of a call: ", cause.what()));
        }
        if (refusal) work->end_part(refusal);
    }
    if (waits || refusal) work->wait(kNoTimeout);
    return note(work);
}

work_handle group::post(job message, int peer, int tag) {
    if (!message.device.is_cpu())
        return on_gpu(std::move(message), batch_ ? device_path::everyone : peer, true, host_->timeout);
    host_->require_usable();
    const c10::intrusive_ptr<host_work> work = host_work::open(std::move(message), host_, footnote_);
    const transfer& only = work->transfers().front();
    try {
        if (only.kind == call_kind::send) {
            mail_.send(only.in, peer, tag, [it = work.get()](const auto& failure) { it->end_part(failure); });
        } else {
            mail_.receive(only.out, peer, tag,
                          [it = work.get()](int sender, const auto& failure) { it->end_part(failure, sender); });
        }
    } catch (...) {
        work->end_part(std::current_exception());
        throw;
    }
    return note(work);
}

/// PyTorch leaves a batch open if an exception ends it, so one that is open is dropped.
void group::begin_batch() { batch_.emplace(); }

work_handle group::end_batch() {
    if (!batch_) detail::fail("a coalesced batch was ended, but none had begun");
    batch ended = *std::exchange(batch_, std::nullopt);
    if (!ended.for_gpu.empty())
        ended.begun.push_back(gpu_.launch(std::move(ended.for_gpu), device_path::everyone, true, host_->timeout));
    return c10::make_intrusive<joint_work>(host_->rank(), std::move(ended.begun));
}

std::shared_ptr<group> group::subgroup(const std::vector<int>& ranks, duration timeout) {
    return open(make_subgroup(*host_, mail_, ranks, timeout));
}

void group::give_up(std::string_view deed) {
    if (host_->in_forked_child()) return;
    host_->give_up(deed);
    gpu_.give_up(deed);
}

/// After an exception the other ranks may never make the calls that are under way here, so those get only a moment.
void group::close() {
    if (host_->in_forked_child() || closed_.exchange(true)) return;
    const bool in_haste = is_handling_exception();
    const without_gil others_go_on;
    heed_ctrl_c();
    const deadline patience(in_haste ? std::chrono::seconds(1) : forever);
    std::exception_ptr interruption;
    try {
        gpu_.close(patience);
        host_->settle(patience);
    } catch (...) {
        interruption = std::current_exception();
    }
    host_->close();
    mail_.close();
    finisher::drain();
    finisher::tidy_up();
    if (interruption) std::rethrow_exception(interruption);
}

work_handle group::on_gpu(job next, int peer, bool beside, duration timeout) {
    heed_ctrl_c();
    std::vector<job> alone;
    (batch_ ? batch_->for_gpu : alone).push_back(std::move(next));
    if (batch_) return c10::make_intrusive<joint_work>(host_->rank(), std::vector<work_handle>{});
    return gpu_.launch(std::move(alone), peer, beside, timeout);
}

work_handle group::note(work_handle begun) {
    if (batch_) batch_->begun.push_back(begun);
    return begun;
}

}  // namespace tutti::pytorch
