/* tutti for C, and for the languages that call C. It is C99. Link the library: the CMake target tutti::c, or
 * `pkg-config --cflags --libs tutti-c`. Each function means what the C++ one of its name does, on host memory. */
#ifndef TUTTI_TUTTI_H
#define TUTTI_TUTTI_H

/* NOLINTBEGIN(modernize-*, performance-enum-size): this is C */
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* One rank of a group. One thread at a time uses it. */
typedef struct tutti_comm tutti_comm;
typedef struct tutti_request tutti_request;

/* ---- Errors. A call that is refused for its arguments changes nothing. Any other error is final for its
 * communicator. The codes are the kinds of tutti::error, and later releases may add some. */

typedef enum tutti_status {
    TUTTI_OK,
    TUTTI_ERROR_OTHER,
    TUTTI_ERROR_USAGE,
    TUTTI_ERROR_SYSTEM,
    TUTTI_ERROR_MISMATCH,
    TUTTI_ERROR_DIED,
    TUTTI_ERROR_LEFT,
    TUTTI_ERROR_SILENT,
    TUTTI_ERROR_CONNECTION,
    TUTTI_ERROR_TIMEOUT,
    TUTTI_ERROR_DEADLOCK,
    TUTTI_ERROR_ABORTED,
    TUTTI_ERROR_EXCLUDED
} tutti_status;

/* A compiler then warns of a status that nothing looks at. */
#define TUTTI_CHECKED __attribute__((warn_unused_result)) tutti_status

/* Of this thread's last error, and good until its next. The second returns how many ranks are at fault. */
const char* tutti_error_message(void);
int tutti_error_ranks(const int** ranks);

/* ---- Types and operators. */

typedef int tutti_datatype;

enum {
    TUTTI_BYTE = 0,
    TUTTI_BOOL = 1,
    TUTTI_INT8 = 2,
    TUTTI_INT16 = 3,
    TUTTI_INT32 = 4,
    TUTTI_INT64 = 5,
    TUTTI_UINT8 = 7,
    TUTTI_UINT16 = 8,
    TUTTI_UINT32 = 9,
    TUTTI_UINT64 = 10,
    TUTTI_FLOAT16 = 12,
    TUTTI_BFLOAT16 = 13,
    TUTTI_FLOAT32 = 14,
    TUTTI_FLOAT64 = 15,
    TUTTI_COMPLEX64 = 16,
    TUTTI_COMPLEX128 = 17,
    /* struct { T value; int rank; }, for TUTTI_MIN and TUTTI_MAX. A tie goes to the lowest rank. */
    TUTTI_INT32_WITH_RANK = 18,
    TUTTI_INT64_WITH_RANK = 19,
    TUTTI_UINT32_WITH_RANK = 20,
    TUTTI_UINT64_WITH_RANK = 21,
    TUTTI_FLOAT32_WITH_RANK = 22,
    TUTTI_FLOAT64_WITH_RANK = 23
};

/* Any other type, by its size. Only an operator of one's own reduces it. */
#define TUTTI_OPAQUE(bytes) (-(tutti_datatype)(bytes))

typedef int tutti_op;

enum { TUTTI_SUM = 1, TUTTI_PROD, TUTTI_MIN, TUTTI_MAX, TUTTI_AVG, TUTTI_BIT_AND, TUTTI_BIT_OR, TUTTI_BIT_XOR };

/* Makes each of `count` elements of `into` into `into op from`. A thread of tutti's may call it. */
typedef void tutti_op_function(void* into, const void* from, size_t count, void* context);

/* An operator for this communicator, and for those made from it afterwards. It is applied in rank order unless
 * `any_order` says that it is commutative and associative. It is not collective, and needs no freeing. */
TUTTI_CHECKED tutti_op_create(tutti_comm* comm, tutti_op_function* function, void* context, int any_order,
                              tutti_op* op);

/* ---- Starting and ending. Settings come from the TUTTI_ variables. */

TUTTI_CHECKED tutti_init(tutti_comm** world);
TUTTI_CHECKED tutti_join(tutti_comm** world);
/* Fills in one communicator for each of `count` threads. */
TUTTI_CHECKED tutti_init_threads(int count, tutti_comm** worlds);

/* All-gathers so many bytes from each rank into `all`, by the program's own means. Returns 0 if that worked. */
typedef int tutti_exchange_function(const void* own, void* all, size_t bytes, void* context);
TUTTI_CHECKED tutti_init_by_exchange(int rank, int size, tutti_exchange_function* exchange, void* context,
                                     tutti_comm** world);

/* Waits for its requests, which must still be ended, and delivers what this rank has sent. It takes NULL too. */
void tutti_destroy(tutti_comm* comm);

/* -1 for NULL. */
int tutti_rank(const tutti_comm* comm);
int tutti_size(const tutti_comm* comm);
int tutti_local_rank(const tutti_comm* comm);
int tutti_local_size(const tutti_comm* comm);

/* HUGE_VAL is no limit. */
TUTTI_CHECKED tutti_set_timeout(tutti_comm* comm, double seconds);
/* Names the next collective. */
TUTTI_CHECKED tutti_label(tutti_comm* comm, const char* name);
/* Any thread may call it. */
TUTTI_CHECKED tutti_abort(tutti_comm* comm);

/* ---- Groups. Each gives a new communicator, and the old one is still to be destroyed. */

TUTTI_CHECKED tutti_split(tutti_comm* comm, int colour, int key, tutti_comm** part);
TUTTI_CHECKED tutti_split_by_host(tutti_comm* comm, tutti_comm** part);
TUTTI_CHECKED tutti_shrink(tutti_comm* comm, tutti_comm** survivors);
TUTTI_CHECKED tutti_grow(tutti_comm* comm, tutti_comm** larger);

/* ---- Calls. With `request` NULL a call blocks. Otherwise it returns at once, and its buffers are the call's until the
 * request has ended.
 *
 * Counts are in elements, and where each rank has a block, `count` is that of one block. `in` and `out` are apart, or
 * the same, or one is this rank's own block of the other. A buffer that only the root uses may be NULL elsewhere. */

TUTTI_CHECKED tutti_barrier(tutti_comm* comm, tutti_request** request);
TUTTI_CHECKED tutti_broadcast(tutti_comm* comm, void* data, size_t count, tutti_datatype type, int root,
                              tutti_request** request);

TUTTI_CHECKED tutti_all_reduce(tutti_comm* comm, const void* in, void* out, size_t count, tutti_datatype type,
                               tutti_op op, tutti_request** request);
TUTTI_CHECKED tutti_reduce(tutti_comm* comm, const void* in, void* out, size_t count, tutti_datatype type, tutti_op op,
                           int root, tutti_request** request);
TUTTI_CHECKED tutti_scan(tutti_comm* comm, const void* in, void* out, size_t count, tutti_datatype type, tutti_op op,
                         tutti_request** request);
TUTTI_CHECKED tutti_exclusive_scan(tutti_comm* comm, const void* in, void* out, size_t count, tutti_datatype type,
                                   tutti_op op, tutti_request** request);

/* In these, a pointer that is given for both a block and the whole stands for this rank's block of the whole. */
TUTTI_CHECKED tutti_reduce_scatter(tutti_comm* comm, const void* in, void* out, size_t count, tutti_datatype type,
                                   tutti_op op, tutti_request** request);
TUTTI_CHECKED tutti_all_gather(tutti_comm* comm, const void* in, void* out, size_t count, tutti_datatype type,
                               tutti_request** request);
TUTTI_CHECKED tutti_gather(tutti_comm* comm, const void* in, void* out, size_t count, tutti_datatype type, int root,
                           tutti_request** request);
TUTTI_CHECKED tutti_scatter(tutti_comm* comm, const void* in, void* out, size_t count, tutti_datatype type, int root,
                            tutti_request** request);
TUTTI_CHECKED tutti_all_to_all(tutti_comm* comm, const void* in, void* out, size_t count, tutti_datatype type,
                               tutti_request** request);

/* The same with a count for each rank, whose blocks lie end to end. In a gather or a scatter, only the root reads
 * `counts`, and `count` is this rank's. */
TUTTI_CHECKED tutti_reduce_scatter_v(tutti_comm* comm, const void* in, void* out, const size_t* counts,
                                     tutti_datatype type, tutti_op op, tutti_request** request);
TUTTI_CHECKED tutti_all_gather_v(tutti_comm* comm, const void* in, void* out, const size_t* counts, tutti_datatype type,
                                 tutti_request** request);
TUTTI_CHECKED tutti_gather_v(tutti_comm* comm, const void* in, void* out, size_t count, const size_t* counts,
                             tutti_datatype type, int root, tutti_request** request);
TUTTI_CHECKED tutti_scatter_v(tutti_comm* comm, const void* in, void* out, size_t count, const size_t* counts,
                              tutti_datatype type, int root, tutti_request** request);
TUTTI_CHECKED tutti_all_to_all_v(tutti_comm* comm, const void* in, void* out, const size_t* in_counts,
                                 const size_t* out_counts, tutti_datatype type, tutti_request** request);

TUTTI_CHECKED tutti_send(tutti_comm* comm, const void* data, size_t count, tutti_datatype type, int to,
                         tutti_request** request);
TUTTI_CHECKED tutti_recv(tutti_comm* comm, void* data, size_t count, tutti_datatype type, int from,
                         tutti_request** request);
TUTTI_CHECKED tutti_send_recv(tutti_comm* comm, const void* in, size_t in_count, int to, void* out, size_t out_count,
                              int from, tutti_datatype type, tutti_request** request);

/* ---- Requests. Once the call is done or has failed, these free the request and make it NULL, which counts as done. */

TUTTI_CHECKED tutti_wait(tutti_request** request);
/* Waits for at most so long, which may be 0. Running out of this time does no harm: the call goes on. */
TUTTI_CHECKED tutti_wait_for(tutti_request** request, double seconds, int* done);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, performance-enum-size) */

#endif
