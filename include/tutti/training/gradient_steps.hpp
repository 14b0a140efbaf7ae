// The steps of gradient averaging, on any memory and over any transport.
//
// The hosts meet twice in a step, on the user's communicator. At its start they count samples, which gives the weights
// and says whether there is a step at all. At its end they learn which tensors were used. Every bucket goes out in
// every step, so the calls in between never depend on what a rank has marked.
#pragma once

#include <exception>

#include "tutti/os/fork.hpp"
#include "tutti/training/agreement.hpp"
#include "tutti/training/gradient_route.hpp"
#include "tutti/training/step_marks.hpp"
#include "tutti/training/tensor_list.hpp"
#include "tutti/training/unmarked_check.hpp"

namespace tutti::detail {

class gradient_steps {
public:
    gradient_steps(const training_target& on, const tensor_set& tensors, const gradient_options& options)
        : source_(tensors.source),
          ranks_(on),
          options_(agreed(ranks_, tensors.spans, options)),
          route_(ranks_.as_one([&] { return gradient_route(ranks_, tensors.spans, options); })),
          marks_(route_.layout()),
          unmarked_(route_.layout(), source_.get(), options.sharded, ranks_.on_gpus()),
          order_(route_.layout().buckets.size()) {
        if (source_) source_->connect([this](std::size_t tensor) { ready(tensor); });
    }

    /// The buckets of an unfinished step would wait for ranks that may never send theirs. Those on the user's
    /// communicator can be stopped only by ending it, which is done while an exception unwinds the stack.
    ~gradient_steps() {
        if (phase_ != phase::sending || process_.forked()) return;
        ranks_.abort_parts();
        if (sent_ > 0 && route_.levels().across() == &ranks_.world() && std::uncaught_exceptions() > 0)
            ranks_.give_up_unless([&] { return route_.is_idle(); }, "destroyed a gradient_averager inside a step");
    }

    void accumulate(std::uint64_t samples) {
        begin_pass("accumulate", samples);
        phase_ = phase::accumulating;
    }

    bool begin(std::uint64_t samples) {
        begin_pass("begin_step", samples);
        const std::uint64_t own = marks_.samples();
        count_ = ranks_.as_one([&] {
            return sample_count::of(
                ranks_.from_each(ranks_.world(), sample_count::report(own, own == 0), "begin_step"));
        });
        if (count_.total == 0 || (count_.ranks_out > 0 && options_.when_out == out_of_data::end_epoch)) {
            end_step();
            return false;
        }
        phase_ = phase::sending;
        return true;
    }

    void ready(std::size_t tensor) {
        ranks_.require_usable();
        const std::size_t index = segment_of(tensor);
        if (phase_ == phase::between_steps)
            ranks_.refuse("tensor ", tensor, " is marked ready outside a step\nCall begin_step or accumulate first.");
        if (marks_.is_marked(index)) {
            ranks_.refuse("tensor ", tensor, " is marked ready twice in one backward pass\n",
                          "Mark a tensor that layers share once, when its gradient is whole. ",
                          "Begin each pass but the last with accumulate.");
        }
        marks_.mark(index);
        if (phase_ != phase::sending) return;
        ranks_.as_one([&] {
            route_.advance();
            while (sent_ < order_.size() && marks_.is_full(order_[sent_])) send_next();
        });
    }

    queued_step finish(const step_options& options) {
        ranks_.require_usable();
        if (phase_ != phase::sending) ranks_.refuse("there is no step to finish\nCall begin_step first.");
        require_valid(options);
        if (source_) source_->begin_finish();
        return ranks_.as_one([&] {
            while (sent_ < order_.size()) send_next();
            route_.flush();
            ranks_.take_maxima(
                marks_.encode(step_marks::bits_of(options, ranks_.on_gpus()), unmarked_.is_behind(ranks_)),
                "finish_step");
            if (!marks_.settings_agree()) report_differing_options(options);
            unmarked_.run(ranks_, marks_.used(), marks_.samples() > 0, marks_.any_is_behind());
            unpack(options);

            queued_step done{count_.total, {}, ranks_.work().summary()};
            for (std::size_t tensor = 0; tensor < marks_.tensors(); ++tensor) {
                if (marks_.used()[segment_of(tensor)] == 0) done.unused.push_back(tensor);
            }
            order_.learn(marks_.waited());
            end_step();
            return done;
        });
    }

    gradient_summary await_summary() {
        return ranks_.as_one([&] { return ranks_.await_summary(); });
    }

    [[nodiscard]] tensor_shard shard_of(std::size_t tensor) const { return route_.shard_of(segment_of(tensor)); }

    void gather(const tensor_spans& parameters) {
        ranks_.require_usable();
        if (phase_ == phase::sending) ranks_.refuse("gather_parameters is called inside a step\nFinish that first.");
        const std::vector<segment>& gradients = route_.layout().segments;
        if (parameters.size() != gradients.size())
            ranks_.refuse("there are ", parameters.size(), " tensors of parameters for ", gradients.size(),
                          " of gradients");
        for (std::size_t i = 0; i < parameters.size(); ++i) {
            const typed_span& given = parameters[i];
            const typed_span& gradient = gradients[segment_of(i)].values;
            if (given.count != gradient.count)
                ranks_.refuse("tensor ", i, " has ", given.count, " parameters for ", gradient.count, " gradients");
            if (given.type != gradient.type) {
                ranks_.refuse("tensor ", i, " has parameters of ", name_of(given.type), " for gradients of ",
                              name_of(gradient.type));
            }
        }
        require_reachable(ranks_, parameters);
        ranks_.as_one([&] {
            ranks_.work().follow_caller();
            route_.gather(parameters);
            ranks_.work().hand_back();
        });
    }

private:
    enum class phase : std::uint8_t { between_steps, accumulating, sending };

    static gradient_options agreed(group_set& ranks, const tensor_spans& tensors, const gradient_options& options) {
        require_same_arguments(ranks, "gradient_averager",
                               {{"wire", options.wire},
                                {"only_between_hosts", options.only_between_hosts},
                                {"sharded", options.sharded},
                                {"summed", options.summed},
                                {"when_out", options.when_out},
                                {"bucket_bytes", options.bucket_bytes}},
                               fit_for_averaging(ranks, tensors));
        if (gradient_levels::are_two(rank_layout_of(ranks.world().shape()), options) && !ranks.world().can_split())
            ranks.refuse("`only_between_hosts` needs a communicator that can be split");
        ranks.agree_on_label_suffix();
        return options;
    }

    [[nodiscard]] std::size_t segment_of(std::size_t tensor) const {
        if (tensor >= marks_.tensors())
            ranks_.refuse("there is no tensor ", tensor, ": ", marks_.tensors(), " are listed");
        return route_.layout().segment_of[tensor];
    }

    void require_valid(const step_options& options) const {
        if (!not_negative(options.max_norm)) ranks_.refuse("`max_norm` must be 0 or more");
        if (!finite_and_not_negative(options.loss_scale) || options.loss_scale == 0)
            ranks_.refuse("`loss_scale` must be finite, and more than 0");
        if (options.device_loss_scale == nullptr) return;
        const std::string problem = ranks_.work().why_unusable(options.device_loss_scale);
        if (!problem.empty()) ranks_.refuse("`device_loss_scale` is ", problem);
    }

    void begin_pass(const char* call, std::uint64_t samples) {
        ranks_.require_usable();
        if (phase_ == phase::sending) ranks_.refuse(call, " is called inside a step\nFinish that first.");
        ranks_.require_valid_samples(samples);
        marks_.begin_pass(samples);
    }

    [[nodiscard]] weighting factors_of(const bucket& each) const {
        return route_.levels().weigh(count_, options_.summed ? 1 : marks_.samples(), route_.layout().type_of(each));
    }

    /// It comes before `follow_caller`, since the source may have to make a tensor.
    void locate_used(index_range segments) {
        for (std::size_t i = segments.first; source_ && i < segments.end; ++i) {
            if (marks_.used()[i] != 0)
                route_.relocate(i, find_segment(ranks_, *source_, route_.layout(), i, true).data);
        }
    }

    void send_next() {
        const std::size_t index = order_[sent_++];
        const bucket& each = route_.layout().buckets[index];
        locate_used(each.segments);
        ranks_.work().follow_caller();
        route_.send(index, marks_.used(), factors_of(each).weight);
    }

    void report_differing_options(const step_options& options) {
        const auto bits = step_marks::bits_of(options, ranks_.on_gpus());
        require_same_arguments(ranks_, "finish_step",
                               {{"max_norm", bits[0]}, {"loss_scale", bits[1]}, {"device_loss_scale", bits[2]}}, {});
    }

    /// By the buckets' numbers, so that the order in which they went out cannot change the norm.
    void unpack(const step_options& options) {
        memory_backend& work = ranks_.work();
        locate_used({0, marks_.tensors()});
        work.follow_caller();
        work.clear_summary();
        const float* const loss_scale = ranks_.agreed_loss_scale(options.device_loss_scale);
        for (std::size_t index = 0; index < order_.size(); ++index) {
            route_.receive(index);
            const bucket& each = route_.layout().buckets[index];
            const double divisor = pin(factors_of(each).divisor * options.loss_scale);
            for_each_run(each.segments, marks_.used(), [&](index_range run, std::uint32_t used) {
                if (used != 0) route_.results().unpack(run, divisor, loss_scale);
            });
        }
        route_.join_summaries();
        for_each_run({0, marks_.tensors()}, marks_.used(), [&](index_range run, std::uint32_t used) {
            if (used != 0 && options.max_norm > 0) route_.results().clip(run, options.max_norm);
        });
        work.hand_back();
    }

    void end_step() {
        if (source_) source_->end_step();
        marks_.clear();
        sent_ = 0;
        phase_ = phase::between_steps;
    }

    std::shared_ptr<tensor_source> source_;  // first, so that its tensors outlive the work on them
    group_set ranks_;
    gradient_options options_;
    gradient_route route_;
    step_marks marks_;
    unmarked_check unmarked_;
    sending_order order_;
    phase phase_ = phase::between_steps;
    std::size_t sent_ = 0;  // buckets, in this step
    sample_count count_;
    fork_guard process_;
};

}  // namespace tutti::detail
