#include "flight_log.hpp"

#include <c10/core/Event.h>
#include <c10/util/thread_name.h>

#include <numeric>
#include <torch/csrc/distributed/c10d/FlightRecorder.hpp>

#include "job.hpp"
#include "release.hpp"

// PyTorch exports the recorder's members, and not the functions that write them.

namespace tutti::pytorch {
namespace {

using recorder = c10d::FlightRecorder<c10::Event>;

recorder& the_recorder() {
#if TUTTI_SINCE_TORCH_2(15)
    static recorder* const found = c10d::getFlightRecorder(c10d::kDefaultFRBackend);
    return *found;
#else
    return *recorder::get();
#endif
}

template <class Dimensions>
void describe(const std::vector<at::Tensor>& tensors, Dimensions& dimensions, std::vector<c10::ScalarType>& types,
              recorder::Entry& into) {
    dimensions.clear();
    types.clear();
    for (const at::Tensor& each : tensors) {
        const c10::IntArrayRef sizes = each.sizes();
        dimensions.push_back(std::ssize(sizes));
        types.push_back(each.scalar_type());
        into.sizes_.append(sizes.begin(), sizes.end());
    }
}

c10::IValue dictionary(std::initializer_list<std::pair<const char*, c10::IValue>> items) {
    const c10::Dict<c10::IValue, c10::IValue> made = c10d::new_dict();
    for (const auto& [key, value] : items) made.insert(key, value);
    return made;
}

c10::IValue dump_of(const recorder::Entry& call) {
    const std::int64_t* next_size = call.sizes_.begin();
    const auto shapes = [&](const auto& dimensions) {
        const c10::List<c10::IValue> all = c10d::new_list();
        for (const std::int64_t count : dimensions) {
            all.push_back(std::vector(next_size, next_size + count));
            next_size += count;
        }
        return all;
    };
    const auto names = [](const std::vector<c10::ScalarType>& types) {
        std::vector<std::string> all;
        all.reserve(types.size());
        for (const c10::ScalarType each : types) all.emplace_back(c10::toString(each));
        return all;
    };
    const auto number = [](std::size_t value) { return static_cast<std::int64_t>(value); };
    return dictionary({{"record_id", number(call.id_)},
                       {"pg_id", number(call.pg_id_)},
                       {"process_group", call.pg_name_},
                       {"thread_name", call.thread_name_},
                       {"thread_id", c10::str(call.thread_id_)},
                       {"collective_seq_id", number(call.collective_seq_id_)},
                       {"p2p_seq_id", number(call.p2p_seq_id_)},
                       {"op_id", number(call.op_id_)},
                       {"profiling_name", call.profiling_name_},
                       {"time_created_ns", call.time_created_},
                       {"input_sizes", shapes(call.input_dims_)},
                       {"input_dtypes", names(call.input_dtypes_)},
                       {"output_sizes", shapes(call.output_dims_)},
                       {"output_dtypes", names(call.output_dtypes_)},
                       {"state", call.time_discovered_completed_ ? "completed" : "scheduled"},
                       {"time_discovered_started_ns", call.time_discovered_started_},
                       {"time_discovered_completed_ns", call.time_discovered_completed_},
                       {"retired", call.retired_},
                       {"timeout_ms", call.timeout_ms_},
                       {"is_p2p", call.isP2P_},
                       {"frames", c10d::new_list()}});
}

}  // namespace

void flight_entry::retire(bool is_complete) const {
    if (group == nullptr) return;
    recorder& all = the_recorder();
    const std::lock_guard lock(all.mutex_);
    recorder::Entry& own = all.entries_[slot];
    if (own.id_ != id) return;
    own.retired_ = true;
    if (!is_complete) return;
    own.time_discovered_started_ = own.time_created_;
    own.time_discovered_completed_ = c10::getTime();
    if (!own.isP2P_) group->lastCompletedSeq = static_cast<std::int64_t>(own.collective_seq_id_);
}

flight_entry flight_log::add(const c10d::Backend& group, const c10d::Backend::Options& options, const job& call,
                             int peer) {
    recorder& all = the_recorder();
    if (!all.enabled_) return {};
    // Python's frames would cost each call the GIL.
    static const std::shared_ptr<torch::CapturedTraceback> no_frames =
        torch::CapturedTraceback::gather(false, false, false);
    static thread_local const std::string thread_name = c10::getThreadName();
    const bool is_message = c10d::isP2POp(call.type);

    const std::lock_guard lock(all.mutex_);
    if (!status_) {
        static std::size_t next_id = std::size_t{1} << 20;  // clear of those of PyTorch's own backends
        id_ = next_id++;
        all.all_pg_status_[id_] = status_ = std::make_shared<c10d::ProcessGroupStatus>();
        std::vector<std::uint64_t>& ranks = all.pg_name_to_ranks_[{group.getGroupUid(), group.getGroupDesc()}];
        ranks = options.global_ranks_in_group;
        if (ranks.empty()) {
            ranks.resize(static_cast<std::size_t>(group.getSize()));
            std::iota(ranks.begin(), ranks.end(), 0);
        }
    }
    ++(is_message ? messages_ : collectives_);
    status_->lastEnqueuedSeq = static_cast<std::int64_t>(collectives_);

    // An entry is written over in place, which keeps its memory.
    const std::size_t slot = std::exchange(all.next_, (all.next_ + 1) % all.max_entries_);
    if (slot == all.entries_.size()) all.entries_.emplace_back();
    recorder::Entry& own = all.entries_[slot];
    own.id_ = all.id_++;
    own.reset_epoch_ = all.reset_epoch_;
    own.pg_id_ = id_;
    own.pg_name_ = std::tie(group.getGroupUid(), group.getGroupDesc());
    own.collective_seq_id_ = collectives_;
    own.p2p_seq_id_ = messages_;
    own.op_id_ = collectives_ + messages_;
    own.profiling_name_.assign(call.prefix).append(is_message && call.type != c10d::OpType::SEND ? "recv" : call.name);
    if (is_message) {
        own.profiling_name_ += c10::str(" ", group.getRank(), call.type == c10d::OpType::SEND ? "->" : "<-",
                                        call.type == c10d::OpType::RECVANYSOURCE ? "?" : std::to_string(peer));
    }
    if (own.traceback_ != no_frames) own.traceback_ = no_frames;
    own.start_ = own.end_ = nullptr;
    own.time_created_ = c10::getTime();
    own.timeout_ms_ = options.timeout.count();
    own.isP2P_ = is_message;
    own.duration_.reset();
    own.time_discovered_started_ = own.time_discovered_completed_ = std::nullopt;
    own.sizes_.clear();
    describe(call.inputs, own.input_dims_, own.input_dtypes_, own);
    describe(call.results, own.output_dims_, own.output_dtypes_, own);
    own.thread_id_ = std::this_thread::get_id();
    own.thread_name_ = thread_name;
    own.retired_ = false;
    return {status_.get(), slot, own.id_};
}

c10::IValue own_flight_dump() {
    recorder& all = the_recorder();
    const std::lock_guard lock(all.mutex_);
    const c10::List<c10::IValue> entries = c10d::new_list();
    for (std::size_t i = 0; i < all.entries_.size(); ++i)
        entries.push_back(dump_of(all.entries_[(all.next_ + i) % all.entries_.size()]));
    c10::Dict<c10::IValue, c10::IValue> groups = c10d::new_dict();
    for (const auto& [names, ranks] : all.pg_name_to_ranks_) {
        const auto& [name, description] = names;
        groups.insert(
            name,
            dictionary({{"name", name}, {"desc", description}, {"ranks", c10::str("[", c10::Join(", ", ranks), "]")}}));
    }
    c10::Dict<c10::IValue, c10::IValue> statuses = c10d::new_dict();
    for (const auto& [id, status] : all.all_pg_status_) {
        statuses.insert(std::to_string(id), dictionary({{"last_enqueued_collective", status->lastEnqueuedSeq},
                                                        {"last_started_collective", status->lastStartedSeq},
                                                        {"last_completed_collective", status->lastCompletedSeq}}));
    }
    return dictionary({{"entries", entries}, {"pg_config", groups}, {"pg_status", statuses}});
}

}  // namespace tutti::pytorch
