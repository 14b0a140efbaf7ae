// What the scenarios share: checks that work without a test runner, and spies on MPI's profiling interface.
#pragma once

#include <atomic>
#include <tutti/mpi.hpp>

#include "support/ranks.hpp"

namespace test {

inline std::atomic<bool> sends_fail = false;
inline std::atomic<int> sends = 0;
inline std::atomic<int> ports_opened = 0;  ///< by this program itself, and not by a library
inline std::atomic<int> library_reductions = 0;
inline std::atomic<int> freed_communicators = 0;
inline std::atomic<int> calls_from_other_threads = 0;

inline void note_thread() { calls_from_other_threads += gettid() == getpid() ? 0 : 1; }

/// Starts MPI as a program that knows nothing of threads does, and returns this process's rank.
inline int plain_init() {
    MPI_Init(nullptr, nullptr);
    int rank = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    return rank;
}

template <class Call>
void expect_failure(Call call, std::string_view text, const std::vector<int>& ranks) {
    std::string seen = "no error";
    try {
        call();
    } catch (const tutti::error& failure) {
        seen = concat(failure.what(), "; it blames ", tutti::detail::name_ranks(failure.ranks()));
        if (seen.find(text) != std::string::npos && failure.ranks() == ranks) return;
    }
    throw std::logic_error(concat("expected \"", text, "\", but got ", seen));
}

}  // namespace test

// NOLINTBEGIN(misc-definitions-in-headers, readability-inconsistent-declaration-parameter-name): one file includes this
void test::expect(bool holds, const char* claim, const char* file, int line) {
    if (!holds) throw std::logic_error(concat("expected ", claim, " at ", file, ":", line));
}

int MPI_Isend(const void* data, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm, MPI_Request* request) {
    test::note_thread();
    ++test::sends;
    return PMPI_Isend(data, test::sends_fail.exchange(false) ? -1 : count, type, to, tag, comm, request);
}

int MPI_Test(MPI_Request* request, int* done, MPI_Status* status) {
    test::note_thread();
    return PMPI_Test(request, done, status);
}

int MPI_Iallreduce(const void* in, void* out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm,
                   MPI_Request* request) {
    ++test::library_reductions;
    return PMPI_Iallreduce(in, out, count, type, op, comm, request);
}

// The linker's --wrap=listen leads here.
extern "C" int __real_listen(int socket, int backlog);  // NOLINT(*-reserved-identifier, cert-dcl*)

extern "C" int __wrap_listen(int socket, int backlog) {  // NOLINT(*-reserved-identifier, cert-dcl*)
    sockaddr_storage address{};
    socklen_t length = sizeof address;
    getsockname(socket, reinterpret_cast<sockaddr*>(&address), &length);
    test::ports_opened += address.ss_family == AF_UNIX ? 0 : 1;
    return __real_listen(socket, backlog);
}

int MPI_Comm_free(MPI_Comm* comm) {
    ++test::freed_communicators;
    return PMPI_Comm_free(comm);
}
// NOLINTEND(misc-definitions-in-headers, readability-inconsistent-declaration-parameter-name)
