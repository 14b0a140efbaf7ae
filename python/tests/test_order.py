"""A call sees the results of the calls before it, with no wait between.

Rank 1 makes no call before rank 0 has made its first, so that this cannot have ended by luck.
"""

import time

import pytest
import torch
import torch.distributed as dist

from calls import plain, same, transposed, with_gaps
from ranks import announce, on_ranks, wait_until

any_layout = pytest.mark.parametrize("layout", [plain, transposed, with_gaps])


def in_turn(rank, first):
    if rank == 1:
        wait_until("rank 0 has begun")
        time.sleep(0.1)
    first()
    if rank == 0:
        announce("rank 0 has begun")


def coalesced(data, **how):
    options = dist.AllreduceCoalescedOptions()
    work = dist.group.WORLD.allreduce_coalesced([data, torch.ones(3)], options)
    return work if how else work.wait()


def scaled(data, **how):
    return dist.all_reduce(data, dist._make_nccl_premul_sum(1.0), **how)


@any_layout
@pytest.mark.parametrize("rows", [2, 100_000])
def test_collectives_on_one_tensor_follow_each_other_and_hold_up_no_caller(layout, rows):
    def body(rank):
        data = layout(torch.ones(rows, 3), "cpu")
        if rank == 1:
            wait_until("rank 0 has made them all")
        for call in [dist.all_reduce, coalesced, scaled, dist.all_reduce]:
            call(data, async_op=True)
        announce(f"rank {rank} has made them all")
        both = torch.zeros(2 * rows, 3)
        dist.all_gather_single(both, data)
        same(both, torch.full((2 * rows, 3), 16.0))

    on_ranks(2, body)


@any_layout
def test_a_collective_follows_one_of_another_group(layout):
    def body(rank):
        other, data = dist.new_group(), layout(torch.ones(2, 3), "cpu")
        in_turn(rank, lambda: dist.all_reduce(data, group=other, async_op=True))
        gathered = [torch.zeros(2, 3), torch.zeros(2, 3)]
        dist.all_gather(gathered, data)
        same(torch.stack(gathered), torch.full((2, 2, 3), 2.0))

    on_ranks(2, body)


@any_layout
def test_a_send_follows_a_collective(layout):
    def body(rank):
        data, room = layout(torch.ones(2, 3), "cpu"), torch.zeros(3)
        in_turn(rank, lambda: dist.all_reduce(data, async_op=True))
        if rank == 0:
            return dist.send(data[1], 1)
        dist.recv(room, 0)
        return same(room, torch.full((3,), 2.0))

    on_ranks(2, body)


@any_layout
def test_a_collective_follows_a_receive(layout):
    def body(rank):
        data = layout(torch.full((2, 3), 5.0 * rank), "cpu")
        in_turn(rank, lambda: dist.irecv(data, 1) if rank == 0 else None)
        if rank == 1:
            time.sleep(0.1)
            dist.isend(data.clone(), 0)
        total = torch.zeros(4, 3)
        dist.all_gather_single(total, data)
        same(total, torch.full((4, 3), 5.0))

    on_ranks(2, body)


def test_a_receive_spares_what_an_earlier_send_still_reads():
    def body(rank):
        data = torch.full((8_000_000,), rank + 1.0)
        if rank == 0:
            dist.isend(data, 1)
            return dist.recv(data, 1)
        reply, room = dist.isend(data, 0), torch.zeros(8_000_000)
        time.sleep(0.3)
        dist.recv(room, 0)
        reply.wait()
        return same(room, torch.ones(8_000_000))

    on_ranks(2, body)


def test_sparse_calls_follow_each_other():
    def body(_rank):
        data = torch.sparse_coo_tensor(torch.arange(200_000).flip(0)[None], torch.ones(200_000), check_invariants=True)
        dist.all_reduce(data, async_op=True)
        dist.all_reduce(data)
        same(data.to_dense(), torch.full((200_000,), 4.0))

    on_ranks(2, body)


def test_messages_for_other_columns_of_one_matrix_do_not_wait_for_each_other():
    def body(rank):
        grid = torch.full((50, 4), float(rank))
        for work in [dist.irecv(grid[:, 0], 1 - rank), dist.isend(grid[:, 1], 1 - rank)]:
            work.wait()
        same(grid, torch.tensor([1.0 - rank, rank, rank, rank]).expand(50, 4))

    on_ranks(2, body, timeout=5)
