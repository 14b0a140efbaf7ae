// Fills the `kernel_table`, for a GPU or for whatever else can run a grid.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "tutti/cuda/digest_kernel.hpp"
#include "tutti/cuda/gradient_kernels.hpp"
#include "tutti/cuda/kernel_table.hpp"
#include "tutti/cuda/peer_gradients.hpp"
#include "tutti/cuda/reducers.hpp"

namespace tutti::detail {
namespace simt {

template <class Launcher>
struct gradient_launches {
    static int start_pack(const gradient_job& job, double weight, stream_handle stream) {
        return with_types(job.tensor, job.wire, [&]<class Tensor, class Wire>(Tensor /*tag*/, Wire /*tag*/) {
            const pack<Tensor, Wire> body{job, static_cast<accumulator_t<Tensor>>(weight)};
            return Launcher::launch(body, blocks_for(job.piece_count), stream);
        });
    }

    static int start_unpack(const gradient_job& job, double divisor, const float* loss_scale, stream_handle stream) {
        return with_types(job.tensor, job.wire, [&]<class Tensor, class Wire>(Tensor /*tag*/, Wire /*tag*/) {
            const unpack<Tensor, Wire> body{job, static_cast<accumulator_t<Tensor>>(divisor), loss_scale};
            return Launcher::launch_summing(body, blocks_for(job.piece_count), stream);
        });
    }

    static int start_clip(const gradient_job& job, float max_norm, stream_handle stream) {
        return with_types(job.tensor, job.wire, [&]<class Tensor, class Wire>(Tensor /*tag*/, Wire /*tag*/) {
            return Launcher::launch(clip<Tensor>{job, max_norm}, blocks_for(job.piece_count), stream);
        });
    }

    static int start_average(const averaging_job& job, const device_job& reduction, stream_handle stream) {
        if (job.tensors.wire == element::float16) return launch_average<Launcher, float16>(job, reduction, stream);
        return job.tensors.wire == element::bfloat16 ? launch_average<Launcher, bfloat16>(job, reduction, stream)
                                                     : launch_average<Launcher, float>(job, reduction, stream);
    }

    static int start_relocate(const relocation_job& job, stream_handle stream) {
        return Launcher::launch(relocate_pieces{job}, 1, stream);
    }

    /// In words of up to 32 bits, to which the type is aligned wherever the tensor lies.
    static int start_digest(const digest_job& job, stream_handle stream) {
        const auto in_words = [&]<class Word>(Word /*tag*/) {
            const digest_values<Word> body{job, job.tensor.size_bytes() / sizeof(Word)};
            return Launcher::launch_summing(body, blocks_for(pieces_of(body.count, gradient_piece::most_values)),
                                            stream);
        };
        if (size_of(job.tensor.type) == 1) return in_words(std::uint8_t{});
        return size_of(job.tensor.type) == 2 ? in_words(std::uint16_t{}) : in_words(std::uint32_t{});
    }

    static int start_compare(const comparison_job& job, stream_handle stream) {
        return Launcher::launch(compare_scales{job}, 1, stream);
    }

    static int load() {
        int code = first_failure({Launcher::template load<compare_scales>(), Launcher::template load<relocate_pieces>(),
                                  Launcher::template load_summing<digest_values<std::uint8_t>>(),
                                  Launcher::template load_summing<digest_values<std::uint16_t>>(),
                                  Launcher::template load_summing<digest_values<std::uint32_t>>(),
                                  Launcher::template load_summing_blocks<average_over_peers<float>>(),
                                  Launcher::template load_summing_blocks<average_over_peers<float16>>(),
                                  Launcher::template load_summing_blocks<average_over_peers<bfloat16>>()});
        const auto load_for = []<class Tensor, class Wire>(Tensor /*tag*/, Wire /*tag*/) {
            return first_failure({Launcher::template load<pack<Tensor, Wire>>(),
                                  Launcher::template load<clip<Tensor>>(),
                                  Launcher::template load_summing<unpack<Tensor, Wire>>()});
        };
        for (const element tensor : {element::float32, element::float16, element::bfloat16, element::float64}) {
            for (const element wire : {element::float32, element::float16, element::bfloat16})
                code = first_failure({code, with_types(tensor, wire, load_for)});
        }
        return code;
    }

private:
    static int first_failure(std::initializer_list<int> codes) {
        for (const int code : codes) {
            if (code != cuda_table::success) return code;
        }
        return cuda_table::success;
    }
};

}  // namespace simt

template <class Launcher>
kernel_table kernels_through() {
    using gradients = simt::gradient_launches<Launcher>;
    kernel_table table;
    table.load = [] {
        const int code = simt::reducers<Launcher>::load();
        return code != cuda_table::success ? code : gradients::load();
    };
    table.reducer = simt::reducers<Launcher>::find;
    table.pack = gradients::start_pack;
    table.unpack = gradients::start_unpack;
    table.clip = gradients::start_clip;
    table.average = gradients::start_average;
    table.relocate = gradients::start_relocate;
    table.digest = gradients::start_digest;
    table.compare = gradients::start_compare;
    return table;
}

}  // namespace tutti::detail
