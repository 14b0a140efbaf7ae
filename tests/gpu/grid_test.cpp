// What takes a launcher of its own to see. These run on the CPU, whatever the test is linked with.
#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <tutti/cuda/kernels.hpp>

#include "reduce/samples.hpp"
#include "support/catch.hpp"

namespace test::gpu {
namespace {

namespace simt = tutti::detail::simt;

/// Runs one thread of the grid, so that only the pages that it touches need exist.
struct last_thread_only {
    template <class Body>
    static int launch(const Body& body, unsigned blocks, tutti::stream_handle /*stream*/) {
        body({simt::block_threads - 1, blocks - 1, blocks});
        return 0;
    }

    static int launch_blocks(const auto& /*body*/, unsigned /*blocks*/, tutti::stream_handle /*stream*/) { return 1; }
};

/// Runs nothing, and fails a launch whose kernel was not loaded.
struct requires_loading {
    template <class Body>
    static inline bool loaded = false;

    template <class Body>
    static int load() {
        loaded<Body> = true;
        return 0;
    }

    template <class Body>
    static int launch(const Body& /*body*/, unsigned /*blocks*/, tutti::stream_handle /*stream*/) {
        return loaded<Body> ? 0 : 1;
    }

    template <class Body>
    static int load_summing() {
        return load<Body>();
    }

    template <class Body>
    static int launch_summing(const Body& body, unsigned blocks, tutti::stream_handle stream) {
        return launch(body, blocks, stream);
    }

    template <class Body>
    static constexpr auto load_blocks = load<Body>;
    template <class Body>
    static constexpr auto load_summing_blocks = load<Body>;

    static int launch_blocks(const auto& body, unsigned blocks, tutti::stream_handle stream) {
        return launch(body, blocks, stream);
    }

    static int launch_summing_blocks(const auto& body, unsigned blocks, tutti::stream_handle stream) {
        return launch(body, blocks, stream);
    }
};

}  // namespace

TEST_CASE("loading the GPU kernels leaves none out") {
    using tutti::detail::element;
    const auto kernels = tutti::detail::kernels_through<requires_loading>();
    REQUIRE(kernels.load() == 0);
    const tutti::detail::peer_job among{{.ranks = 2}};
    int failed = kernels.relocate({}, nullptr) + kernels.compare({}, nullptr);
    for (const element type : {element::opaque, element::int16, element::float32})
        failed += kernels.digest({.tensor = {.type = type}}, nullptr);
    for (const element tensor : {element::float32, element::float16, element::bfloat16, element::float64}) {
        for (const element wire : {element::float32, element::float16, element::bfloat16}) {
            const tutti::detail::gradient_job job{.wire = wire, .tensor = tensor};
            failed += kernels.pack(job, 1, nullptr) + kernels.unpack(job, 1, nullptr, nullptr) +
                      kernels.clip(job, 1, nullptr) + kernels.average({job}, {.over_peers = &among}, nullptr);
        }
    }
    for_each_kernel([&]<class T, operation Op>() {
        const tutti::detail::device_kernel kernel = kernels.reducer(tutti::detail::element_of<T>(), Op);
        failed += kernel({.sources = 1, .bytes = sizeof(T)}, nullptr) + kernel({.over_peers = &among}, nullptr);
    });
    CHECK(failed == 0);
}

TEST_CASE("a GPU kernel counts in 64 bits") {
    constexpr std::size_t bytes = std::size_t{5} << 30;
    constexpr std::size_t mapped = (2 * bytes) + 1;
    void* mapping = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (skipped_unless(mapping != MAP_FAILED, "this machine cannot map 10 GiB of addresses")) return;
    const std::shared_ptr<void> owner(mapping, [](void* pages) { munmap(pages, mapped); });
    madvise(mapping, mapped, MADV_NOHUGEPAGE);
    auto* first = static_cast<std::uint8_t*>(mapping);

    // In step the kernel counts packets, and out of step it counts more than 2^32 elements.
    const std::size_t stride = GENERATE(+bytes, bytes + 1);
    first[bytes - 1] = 3;
    first[stride + bytes - 1] = 4;
    const tutti::detail::device_job job{
        static_cast<std::byte*>(mapping), static_cast<std::byte*>(mapping), stride, nullptr, -1, 2, bytes};
    simt::launch_fold<last_thread_only>(job, simt::wrapping<std::uint8_t, tutti::detail::operation::sum>{}, nullptr);
    CHECK(first[bytes - 1] == 7);
}

}  // namespace test::gpu
