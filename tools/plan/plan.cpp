#include "plan/plan.hpp"

#include <cstdio>
#include <memory>
#include <nlohmann/json.hpp>
#include <numeric>
#include <optional>
#include <thread>
#include <tutti/nccl/own_collective.hpp>
#include <tutti/nccl/planner.hpp>
#include <tutti/plan/report.hpp>
#include <tutti/plan/synthetic_job.hpp>

#include "bench/types.hpp"
#include "topo/load.hpp"
#include "topo/naming.hpp"

namespace tutti::tools {
namespace {

using detail::concat;
using detail::fail;

/// Numbers the chosen GPUs first, which is where ranks go.
void put_first(detail::machine& host, const std::vector<int>& chosen) {
    const std::vector<int> gpus = gpus_of(host);
    for (const int index : chosen) {
        if (std::ranges::count(chosen, index) > 1) fail("--gpus names GPU ", index, " twice");
        if (std::ranges::none_of(gpus, [&](int gpu) { return host.at(gpu).index == index; }))
            fail("--gpus names GPU ", index, ", which the host does not have");
    }
    for (const int gpu : gpus) {
        int& index = host.parts[static_cast<std::size_t>(gpu)].index;
        const auto place = static_cast<int>(std::ranges::find(chosen, index) - chosen.begin());
        index = place < std::ssize(chosen) ? place : place + index;
    }
}

/// `text` is the gigabits a second of each card, as in "400", or also how many a host has, as in "8x400". Those then
/// take the place of its own, and are dealt out beside its GPUs.
void set_cards(detail::machine& host, const std::string& text) {
    constexpr int most_cards = 256;
    const std::string plain = detail::normalise(text);
    const std::size_t times = plain.find('x');
    const bool replaces = times != std::string::npos;
    const int count = replaces ? detail::number_after("", std::string_view(plain).substr(0, times)) : 1;
    const double gigabits = detail::parse_decimal(std::string_view(plain).substr(times + 1));
    if (count < 1 || count > most_cards || gigabits < 0.01 || gigabits > 100'000) {
        fail("--network is \"", text, "\", but must be gigabits a second from 0.01 to 100000, or up to ", most_cards,
             " cards and theirs, as in 8x400");
    }
    const auto is_card = [](const detail::part& each) { return each.kind == detail::part_kind::network_card; };
    for (detail::part& each : host.parts) {
        if (replaces && is_card(each)) each.kind = detail::part_kind::pcie_switch;  // one with nothing behind it
    }
    const std::vector<int> gpus = gpus_of(host);
    for (int card = std::ranges::any_of(host.parts, is_card) ? count : 0; card < count; ++card) {
        const std::size_t gpu = static_cast<std::size_t>(card) * gpus.size() / static_cast<std::size_t>(count);
        host.parts.push_back(
            {detail::part_kind::network_card, replaces && !gpus.empty() ? host.at(gpus[gpu]).parent : 0, card});
    }
    for (detail::part& each : host.parts) {
        if (is_card(each)) each.port = static_cast<detail::bandwidth>(gigabits * 125);
    }
}

struct planned_host {
    detail::machine graph;
    int gpus;  ///< in use, and numbered first
};

planned_host host_of(const plan_options& options, const tutti::options& settings) {
    const bool no_gpus = options.topology.empty() && detail::normalise(settings.topology) == "none";
    const std::string file = options.topology.empty() ? settings.topology : options.topology;
    detail::machine host = no_gpus ? detail::machine{} : load_machine(file);
    if (!options.network.empty()) set_cards(host, options.network);
    if (options.nvlink_hosts > 1 && !has_nvswitch(host)) fail("--nvlink-hosts needs a host with an NVSwitch");
    if (options.nvlink_hosts > 0) host.nvlink_hosts = options.nvlink_hosts;
    std::vector<int> chosen = options.gpus;
    if (chosen.empty()) {
        for (const int gpu :
             file.empty() ? gpus_of(host) : visible_in_file(host, detail::environment::of_this_process()))
            chosen.push_back(host.at(gpu).index);
    }
    put_first(host, chosen);
    return {std::move(host), static_cast<int>(chosen.size())};
}

std::vector<int> ranks_on_hosts(const plan_options& options, int gpus, bool on_gpus) {
    std::vector<int> counts = options.ranks;
    if (counts.size() > 1 && options.hosts != 1 && options.hosts != std::ssize(counts)) {
        fail("--hosts is ", options.hosts, ", but --ranks has counts for ", counts.size());
    }
    if (counts.empty()) counts = {gpus > 0 ? gpus : std::max(static_cast<int>(std::thread::hardware_concurrency()), 1)};
    if (counts.size() == 1) counts = std::vector(static_cast<std::size_t>(options.hosts), counts[0]);
    const std::int64_t total = std::accumulate(counts.begin(), counts.end(), std::int64_t{0});
    if (total > most_planned_ranks) fail("that is ", total, " ranks, and the limit is ", most_planned_ranks);
    if (on_gpus && std::ranges::max(counts) > gpus) {
        fail("--ranks puts ", std::ranges::max(counts), " ranks on a host with ", gpus, " GPUs");
    }
    return counts;
}

std::string describe_steps(const detail::schedule_generator& design, int rank) {
    const auto point = [&](std::uint64_t units) {
        return has_blocks(design.kind()) ? concat(units / detail::block_units)
                                         : detail::in_units(100 * units, detail::block_units);
    };
    std::string text = concat("\nthe steps of rank ", rank, ", on each slice\n");
    for (const detail::step& each : design.steps_of(rank, 0).steps) {
        std::string peers;
        for (const int peer : each.ranks) peers += concat(" ", peer);
        const std::string what = has_blocks(design.kind())
                                     ? concat("blocks ", point(each.data.begin), "-", point(each.data.end - 1))
                                     : concat(point(each.data.begin), "-", point(each.data.end), "%");
        const char* const taking = each.ranks.size() > 1 ? "reduce from" : "receive from";
        text += concat("  ", detail::padded(concat(each.round + 1), 5), detail::padded(what, 18),
                       each.sends ? "send to" : taking, peers, "\n");
    }
    return text;
}

/// What `attach` would find, if NCCL works as far as it may reach.
std::vector<int> cliques_of(const detail::group_shape& world, nccl_reach reach) {
    std::vector<int> cliques = detail::counting(world.size);
    for (int& rank : cliques) {
        const std::array names{0, world.locality_of(rank).host, world.locality_of(rank).island,
                               rank};  // as `nccl_reach`
        rank = names.at(static_cast<std::size_t>(reach));
    }
    return cliques;
}

/// Completes `sample`.
detail::call_shape call_of(const plan_options& options, detail::call& sample, int ranks) {
    const std::vector<bench_type> types = find_types(options.type, "--type");
    const std::vector<detail::operation> operators = find_operators(options.op);
    if (types.size() > 1 || operators.size() > 1) fail("a plan is for one type and one operator");
    require_fit(types[0], operators[0]);
    sample = types[0].reducing;
    return shape_of_sample(sample, options.bytes, options.collective, ranks, operators[0]);
}

/// What a job would run.
struct planned_call {
    detail::explanation own;  ///< tutti's plan, even where NCCL runs
    std::string heading{};
    bool nccl = false;
    std::optional<detail::picoseconds> nccl_time{};
};

planned_call plan_on_gpus(detail::device_planner& plans, const detail::call& sample, detail::call_shape call) {
    call.delegable = nccl_has(sample, call);
    call.has_peer_memory = true;
    const auto [nccl, because] = plans.decide(call);
    planned_call found{plans.explain_own(call), concat("A job would run this plan of tutti's: ", because, ".\n"), nccl};
    if (call.kind == detail::call_kind::barrier)
        found.heading = "A barrier runs on the hosts, as --host-memory shows.\n";
    if (call.delegable && plans.shape().size > 1) found.nccl_time = plans.nccl_time(call);
    if (nccl) found.heading = concat("A job would run NCCL's own collective: ", because, ".\n");
    if (found.nccl_time) {
        found.heading += concat("NCCL, on all its links and cards: predicted ", detail::name_time(*found.nccl_time),
                                nccl ? ". Below is the best of tutti's own plans.\n" : ".\n");
    }
    found.heading += "\n";
    return found;
}

/// What the predictions rest on.
std::vector<std::string> doubts_of(const detail::machine& host, const detail::group_shape& world, bool on_gpus) {
    if (!on_gpus) return {"Each rank is taken to have a core of its own."};
    std::vector<std::string> doubts{"These are a model's predictions. No GPU has checked them."};
    doubts.insert(doubts.end(), host.doubts.begin(), host.doubts.end());
    const auto tells_speed = [](const detail::part& each) { return each.port > 0; };
    if (world.job->hosts.size() > 1 && std::ranges::none_of(host.parts, tells_speed))
        doubts.emplace_back(
            "Each network card, or the one of a host that lists none, is taken as 100 Gb/s; see --network.");
    return doubts;
}

std::string plan_as_json(const planned_call& runs, const detail::group_shape& world,
                         const std::vector<std::string>& doubts) {
    const detail::explanation& shown = runs.own;
    using json = nlohmann::ordered_json;
    const auto microseconds = [](detail::picoseconds time) { return static_cast<double>(time) / detail::microsecond; };
    json levels = json::array();
    for (const auto& pass : shown.chosen.design->phases()) levels.push_back(describe_phase(shown.chosen, pass));
    json links = json::object();
    for (std::size_t kind = 0; kind < detail::link_names.size(); ++kind) {
        const auto [in_all, on_busiest] = shown.by_link[kind];
        if (in_all > 0) links[detail::link_names[kind]] = {{"bytes", in_all}, {"busiest", on_busiest}};
    }
    json others = json::array();
    for (const detail::choice& other : shown.ranked) {
        others.push_back({{"algorithm", other.how.name()}, {"predicted_us", microseconds(other.time)}});
    }
    return json{{"format", 1},
                {"collective", name_of(shown.call.kind)},
                {"bytes", whole_bytes(shown.call, world.size)},
                {"ranks", world.size},
                {"hosts", world.job->hosts.size()},
                {"runs", runs.nccl ? "nccl" : "tutti"},
                {"algorithm", shown.chosen.how.name()},
                {"piece", shown.chosen.piece},
                {"predicted_us", microseconds(runs.nccl ? runs.nccl_time.value_or(0) : shown.chosen.time)},
                {"tutti_predicted_us", microseconds(shown.chosen.time)},
                {"nccl_predicted_us", runs.nccl_time ? json(microseconds(*runs.nccl_time)) : json()},
                {"levels", levels},
                {"links", links},
                {"alternatives", others},
                {"doubts", doubts}}
               .dump(2) +
           "\n";
}

}  // namespace

int run_plan(const plan_options& options) {
    tutti::options settings = detail::with_variables({}, detail::environment::of_this_process());
    if (!options.algorithm.empty()) settings.algorithm = options.algorithm;
    const detail::method_request requested =
        detail::find_method(settings.algorithm, options.algorithm.empty() ? "TUTTI_ALGORITHM" : "--algorithm");
    if (requested.exact.delegated) fail("the MPI library's own collective has no plan to show");
    const auto [host, gpus] = host_of(options, settings);
    const bool on_gpus = gpus > 0 && !options.host_memory && !is_scan(detail::find_collective(options.collective));
    detail::tuning_table table;
    if (!settings.tuning.empty())
        table = detail::read_tuning(detail::read_whole_file(settings.tuning, detail::tuning_table::longest_file),
                                    settings.tuning);
    detail::group_shape world = synthetic_job(host, ranks_on_hosts(options, gpus, on_gpus),
                                              on_gpus || settings.transport == transport_choice::automatic, table);
    if (options.over_mpi || settings.transport == transport_choice::mpi) world.network = "mpi";
    if (options.steps_of >= world.size)
        fail("--steps is ", options.steps_of, ", but ranks go from 0 to ", world.size - 1);

    detail::call sample;
    const detail::call_shape call = call_of(options, sample, world.size);
    std::optional<detail::device_planner> for_gpus;
    std::optional<detail::planner> for_hosts;
    planned_call runs;
    if (on_gpus) {
        runs = plan_on_gpus(for_gpus.emplace(world, cliques_of(world, settings.nccl), settings), sample, call);
    } else {
        detail::planner& plans = for_hosts.emplace(world, settings);
        runs.own = explain(plans.choices(), plans.costs(), call);
    }
    std::string text = runs.heading + describe(runs.own, world, on_gpus ? "GPU memory" : "host memory");
    if (options.steps_of >= 0) text += describe_steps(*runs.own.chosen.design, options.steps_of);
    const std::vector<std::string> doubts = doubts_of(host, world, on_gpus);
    text += "\n";
    for (const std::string& doubt : doubts) text += doubt + "\n";
    if (options.json) text = plan_as_json(runs, world, doubts);
    if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0) detail::fail_system("write the plan");
    return 0;
}

}  // namespace tutti::tools
