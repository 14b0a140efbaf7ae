"""Going on after a failure."""

from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import tutti
from ranks import die, fails, in_processes, join, meet, members, on_ranks, set_timeout, since

NAMES = pytest.mark.parametrize("backend", ["tutti", "gloo"])
LIMIT = timedelta(seconds=30)


def gradient(value, group=None, before_backward=lambda: None):
    model = DistributedDataParallel(torch.nn.Linear(1, 1, bias=False), process_group=group)
    loss = model(torch.tensor([float(value)]))
    before_backward()
    loss.backward()
    return model.module.weight.grad.item()


def lose_a_rank(rank, victim):
    """In DDP's backward pass, from where the error comes through autograd."""
    with fails("went away") as caught:
        gradient(rank, before_backward=lambda: (meet(), rank == victim and die()))
    assert (caught.value.kind, caught.value.ranks) == ("died", [victim])


@NAMES
@pytest.mark.parametrize("victim", [0, 2])
@pytest.mark.parametrize("flags", [0, dist.distributed_c10d.SHRINK_ABORT])
def test_survivors_shrink_the_default_group(backend, victim, flags):
    def body(rank):
        lose_a_rank(rank, victim)
        dist.shrink_group([victim], shrink_flags=flags)
        assert dist.get_world_size() == 2
        assert gradient(rank) == (3 - victim) / 2
        assert members(dist.new_group([0, 1])) == [0, 1]

    on_ranks(3, body, backend=backend, killed=[victim], TUTTI_REPLACE="gloo")


@NAMES
@pytest.mark.parametrize("transport", ["auto", "tcp"])
def test_survivors_make_a_new_group(backend, transport):
    def body(rank):
        lose_a_rank(rank, 0)
        assert gradient(rank, dist.new_group([1, 2], use_local_synchronization=True)) == 1.5

    on_ranks(3, body, backend=backend, killed=[0], TUTTI_REPLACE="gloo", TUTTI_TRANSPORT=transport)


@pytest.mark.parametrize("backend", [since("2.14", "tutti"), since("2.14", "gloo")])
def test_survivors_reconfigure(backend):
    def body(rank, folder):
        store = dist.FileStore(str(folder / "handles"), -1)

        def reconfigure(number, ranks, kind=list):
            store.set(f"{number}/{rank}", dist._get_reconfigure_handle())
            handles = kind(store.get(f"{number}/{each}").decode() for each in ranks)
            dist._reconfigure(number, handles, timeout=LIMIT).wait()

        join(rank, 3, folder, backend, enable_reconfigure=True)
        with fails("has no ranks until a reconfigure"):
            dist.barrier()
        with fails("include this rank's"):
            dist._reconfigure(9, ["another's"])
        reconfigure(1, [2, 1, 0], set)
        assert dist.get_rank() == rank
        lose_a_rank(rank, 1)
        reconfigure(2, [2, 0])
        assert (dist.get_rank(), dist.get_world_size()) == (1 - rank // 2, 2)
        assert gradient(rank) == 1
        dist.destroy_process_group()

    in_processes(3, body, killed=[1], TUTTI_REPLACE="gloo")


def test_a_new_group_names_a_member_that_has_died_and_spares_the_others():
    def body(rank):
        pair = dist.new_group([0, 1])
        meet()
        if rank == 2:
            die()
        with fails(r"rank 2 \(.*\) went away, and the new group needs it") as caught:
            dist.new_group()
        assert (caught.value.kind, caught.value.ranks) == ("died", [2])
        assert members(pair) == [0, 1]

    on_ranks(3, body, killed=[2])


def test_neither_a_group_nor_its_making_fails_another():
    def body(rank):
        side = dist.new_group(timeout=timedelta(seconds=0.3))
        set_timeout(0.3)
        if rank == 0:
            with fails("waited 300 ms for rank 1") as caught:
                dist.barrier(side)
            assert (caught.value.kind, caught.value.ranks) == ("timeout", [1])
            with fails("the new group waited 300 ms for rank 1"):
                dist.new_group(timeout=timedelta(seconds=0.3))
        set_timeout(30)
        meet()
        assert members(dist.group.WORLD) == [0, 1]

    on_ranks(2, body)


def test_a_group_from_a_store_is_made_again_with_a_newcomer():
    def body(rank, folder):
        def group_of(name, ranks):
            store = dist.FileStore(str(folder / name), -1)
            return tutti.group_from_store(store, ranks.index(rank), len(ranks), LIMIT)

        if rank != 2:
            first = group_of("first", [0, 1])
        meet()
        if rank == 0:
            die()
        if rank == 1:
            with fails("went away"):
                first.barrier().wait()
        data = torch.tensor([rank])
        second = group_of("second", [2, 1])
        dist.all_reduce(data, group=second)
        assert data.item() == 3
        assert not dist.is_initialized()
        second.shutdown()

    in_processes(3, body, killed=[0])


def test_groups_of_two_worlds_merge():
    def body(rank, folder):
        alone = tutti.group_from_store(dist.HashStore(), 0, 1)
        both = alone.merge_remote_group(dist.FileStore(str(folder / "store"), -1), 2, LIMIT, "both")
        data = torch.tensor([rank + 1])
        dist.all_reduce(data, group=both)
        assert data.item() == 3
        meet()

    in_processes(2, body)


def test_an_error_that_is_not_tuttis_has_no_kind():
    assert not hasattr(dist.DistBackendError("NCCL error"), "kind")
