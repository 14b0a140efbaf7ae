#include "gpu/doubles/memory.hpp"

#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <map>
#include <vector>

namespace test::gpu::doubles {
namespace {

constexpr int readable_and_writable = PROT_READ | PROT_WRITE;
constexpr int private_pages = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

std::size_t page_size() { return static_cast<std::size_t>(getpagesize()); }
std::size_t round_up(std::size_t bytes, std::size_t unit) { return (bytes + unit - 1) / unit * unit; }
std::uintptr_t address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

/// `pages` lie between two guard pages, and the data as near to their end as CUDA's alignment allows.
struct allocation {
    std::byte* pages;
    std::size_t pages_bytes;
    std::byte* first;
    std::size_t bytes;
    int place;
    bool released = false;
    int segment = -1;  ///< if it is exported or imported
    bool is_imported = false;

    [[nodiscard]] bool holds(const void* start, std::size_t length) const {
        const std::size_t offset = address_of(start) - address_of(first);
        return offset < bytes && length <= bytes - offset;
    }

    [[nodiscard]] std::string name() const {
        return place == pinned ? concat(bytes, " bytes of pinned memory") : concat(bytes, " bytes on GPU ", place);
    }
};

struct address_space {
    std::map<std::uintptr_t, allocation> by_end;  ///< of the upper guard page
    std::map<int, int> key_of_device;             ///< -1 where there is none
    std::map<int, int> openers_of_device;         ///< where there is none
    struct sigaction earlier_handler{};
};

address_space& space() { return lasting<address_space>(); }

allocation* allocation_around(const void* pointer) {
    const auto found = space().by_end.upper_bound(address_of(pointer));
    if (found == space().by_end.end()) return nullptr;
    return address_of(pointer) >= address_of(found->second.pages) - page_size() ? &found->second : nullptr;
}

/// It takes no lock, since the faulting thread may hold it. The process is about to end either way.
void on_fault(int /*signal*/, siginfo_t* fault, void* /*registers*/) {
    if (const allocation* hit = allocation_around(fault->si_addr)) {
        require(!hit->released, "an access to ", hit->name(), " after their release");
        require(hit->holds(fault->si_addr, 1), "an access outside the ", hit->name());
        report_breach(concat("the host, or another GPU's kernel, touched device memory: byte ",
                             address_of(fault->si_addr) - address_of(hit->first), " of ", hit->name()));
    }
    sigaction(SIGSEGV, &space().earlier_handler, nullptr);
}

void watch_faults() {
    struct sigaction action{};
    action.sa_sigaction = on_fault;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGSEGV, &action, &space().earlier_handler);
}

/// Every thread starts out barred from the pages of a new key.
int key_of(int device) {
    const auto [entry, fresh] = space().key_of_device.try_emplace(device, -1);
    if (fresh && process().chosen.cuda != "no_keys") entry->second = pkey_alloc(0, PKEY_DISABLE_ACCESS);
    return entry->second;
}

void hide_from_host(const allocation& memory, bool hidden) {
    if (memory.place == pinned) return;
    if (const int key = key_of(memory.place); key >= 0) {
        pkey_mprotect(memory.pages, memory.pages_bytes, readable_and_writable, hidden ? key : 0);
    } else {
        mprotect(memory.pages, memory.pages_bytes,
                 hidden && space().openers_of_device[memory.place] == 0 ? PROT_NONE : readable_and_writable);
    }
}

bool is_untouched(const std::byte* first, const std::byte* last) {
    return std::all_of(first, last, [](std::byte each) { return each == std::byte{garbage}; });
}

shmid_ds status_of(int segment) {
    shmid_ds status{};
    shmctl(segment, IPC_STAT, &status);
    return status;
}

void unmap(allocation& memory) {
    memory.released = mmap(memory.pages, memory.pages_bytes, PROT_NONE, private_pages | MAP_FIXED, -1, 0) != MAP_FAILED;
}

}  // namespace

void* allocate_at(int place, std::size_t bytes) {
    constexpr std::size_t largest = std::size_t{8} << 30;
    constexpr std::size_t alignment = 256;
    if (bytes > largest) return nullptr;
    const std::size_t pages_bytes = round_up(bytes, page_size());
    void* mapping = mmap(nullptr, pages_bytes + (2 * page_size()), PROT_NONE, private_pages, -1, 0);
    if (mapping == MAP_FAILED) return nullptr;
    if (space().by_end.empty()) watch_faults();

    std::byte* pages = static_cast<std::byte*>(mapping) + page_size();
    const allocation made{pages, pages_bytes, pages + pages_bytes - round_up(bytes, alignment), bytes, place};
    if (mprotect(pages, pages_bytes, readable_and_writable) != 0) return nullptr;
    std::memset(pages, garbage, pages_bytes);
    hide_from_host(made, true);
    space().by_end.emplace(address_of(pages) + pages_bytes + page_size(), made);
    return made.first;
}

void release_allocation(void* memory) {
    allocation* found = allocation_around(memory);
    require(found != nullptr && !found->released && found->first == memory, "a release of what is no allocation");
    require(!found->is_imported, "a release of imported memory");
    require(found->segment < 0 || status_of(found->segment).shm_nattch == 1, "a release of ", found->name(),
            ", which another process has imported");
    hide_from_host(*found, false);
    require(is_untouched(found->pages, found->first) &&
                is_untouched(found->first + found->bytes, found->pages + found->pages_bytes),
            "something wrote outside the ", found->name());
    unmap(*found);
}

exported_memory export_allocation(void* memory) {
    allocation* found = allocation_around(memory);
    require(found != nullptr && !found->released && found->first == memory && found->place >= 0 && found->segment < 0,
            "an export of what is no whole allocation on a GPU, or is shared already");
    hide_from_host(*found, false);
    const std::vector<std::byte> contents(found->pages, found->pages + found->pages_bytes);
    found->segment = shmget(IPC_PRIVATE, found->pages_bytes, IPC_CREAT | 0600);
    require(shmat(found->segment, found->pages, SHM_REMAP) == found->pages, "the doubles need System V shared memory");
    shmctl(found->segment, IPC_RMID, nullptr);
    std::memcpy(found->pages, contents.data(), contents.size());
    hide_from_host(*found, true);
    return {found->segment, found->bytes};
}

void* import_allocation(int place, exported_memory from, std::size_t shared_bytes) {
    require(status_of(from.segment).shm_cpid != getpid(), "a process imports its own memory");
    allocation& made = *allocation_around(allocate_at(place, from.bytes));
    made.is_imported = true;
    if (shmat(from.segment, made.pages, SHM_REMAP) != made.pages) return nullptr;
    const auto before_data = static_cast<std::size_t>(made.first - made.pages);
    const std::size_t kept = shared_bytes == 0 ? 0 : round_up(before_data + shared_bytes, page_size());
    if (kept < made.pages_bytes) {
        require(
            mmap(made.pages + kept, made.pages_bytes - kept, PROT_NONE, private_pages | MAP_FIXED, -1, 0) != MAP_FAILED,
            "the doubles cannot map memory");
    }
    hide_from_host(made, true);
    return made.first;
}

void close_allocation(void* memory) {
    allocation* found = allocation_around(memory);
    require(found != nullptr && !found->released && found->is_imported && found->first == memory,
            "a close of what is no import");
    unmap(*found);
}

int place_of(const void* pointer) {
    const allocation* found = allocation_around(pointer);
    return found != nullptr && !found->released && found->holds(pointer, 1) ? found->place : pageable;
}

int place_of_range(const void* first, std::size_t bytes, const char* user) {
    require(first != nullptr, user, " has a null pointer");
    const allocation* found = allocation_around(first);
    if (found == nullptr) return pageable;
    if (found->released) report_breach(concat(user, " uses ", found->name(), " after their release"));
    if (!found->holds(first, bytes)) report_breach(concat(user, " reaches outside the ", found->name()));
    return found->place;
}

bool overlap(const void* a, std::size_t a_bytes, const void* b, std::size_t b_bytes) {
    return std::max(address_of(a), address_of(b)) < std::min(address_of(a) + a_bytes, address_of(b) + b_bytes);
}

void device_access::set(bool open) const {
    if (place_ < 0) return;
    if (const int key = key_of(place_); key >= 0) {
        pkey_set(key, open ? 0 : PKEY_DISABLE_ACCESS);
        return;
    }
    space().openers_of_device[place_] += open ? 1 : -1;
    for (const auto& [end, each] : space().by_end) {
        if (each.place == place_ && !each.released) hide_from_host(each, !open);
    }
}

}  // namespace test::gpu::doubles
