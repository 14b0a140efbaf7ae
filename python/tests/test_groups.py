import threading
import time
import warnings
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import tutti
from calls import Calls
from ranks import (
    announce,
    eventually,
    fails,
    in_processes,
    join,
    joined,
    meet,
    members,
    on_ranks,
    set_timeout,
    since,
    sockets,
    wait_until,
)


@pytest.mark.parametrize("transport", ["auto", "tcp"])
def test_subgroups_are_made_by_their_members_and_share_connections(transport):
    def body(rank):
        before = sockets()
        for ranks in [[0, 1, 2, 3], [1, 3], [2], [0, 2, 3]]:
            group = dist.new_group(ranks)
            if rank in ranks:
                assert members(group) == ranks
        pair = [rank % 2, rank % 2 + 2]
        assert members(dist.new_group(pair, use_local_synchronization=True)) == pair
        assert sockets() == before
        meet()  # a rank that leaves closes connections of those that are still counting

    on_ranks(4, body, TUTTI_TRANSPORT=transport)


@pytest.mark.parametrize("transport", [since("2.12", "auto"), since("2.12", "tcp")])
def test_a_subgroup_may_order_its_ranks_otherwise(transport):
    def body(rank):
        group = dist.new_group([3, 0, 2], sort_ranks=False)
        if rank != 1:
            assert members(group) == [3, 0, 2]

    on_ranks(4, body, TUTTI_TRANSPORT=transport)


def test_a_group_can_be_split_and_split_again():
    """Through the group's own method, since `dist.split_group` may insist on an accelerator."""

    def body(rank):
        most = dist.group.WORLD.split_group([0, 2, 3], group_name="most")
        if rank == 1:
            assert most is None
        else:
            part = most.split_group([0] if rank == 0 else [1, 2], group_name="part")
            assert members(part) == ([0] if rank == 0 else [2, 3])

    on_ranks(4, body)


def test_ranks_that_list_different_members_are_told():
    def body(rank):
        set_timeout(1)
        meet()
        if rank < 2:
            with fails("This was in making a new group"):
                dist.new_group([0, 1, 2] if rank == 0 else [0, 1], timeout=timedelta(seconds=1))
        meet()

    on_ranks(3, body)


@pytest.mark.parametrize(("outer", "inner"), [("gloo", "tutti"), ("tutti", "gloo")])
def test_a_subgroup_may_have_another_backend(outer, inner):
    def body(rank):
        group = dist.new_group([1, 2], backend=inner)
        if rank > 0:
            assert members(group) == [1, 2]
        dist.barrier()
        meet()  # Gloo may fail a call that is under way when another rank leaves

    on_ranks(3, body, backend=outer)


def test_it_serves_the_cpu_beside_another_backend():
    def body(_rank):
        Calls().check_all_gather()
        assert members(tutti.host_group()) == [0, 1]

    on_ranks(2, body, backend="cpu:tutti,cuda:gloo")


def test_it_works_inside_pytorchs_debugging_wrapper():
    def body(rank, folder):
        dist.set_debug_level(dist.DebugLevel.DETAIL)
        join(rank, 2, folder)
        Calls().check_all_gather()
        assert members(tutti.host_group()) == [0, 1]

    in_processes(2, body)


def test_a_store_that_holds_an_earlier_groups_keys_misleads_nobody():
    def body(rank, folder):
        for last in [0, 2, 1]:
            time.sleep(0.2 * (rank == last))
            join(rank, 3, folder)
            assert members(dist.group.WORLD) == [0, 1, 2]
            dist.destroy_process_group()

    in_processes(3, body)


def test_groups_that_are_destroyed_leave_no_thread_or_descriptor_and_refuse_calls():
    """The first future that has to wait starts a thread for good, so each rank has one such before the count."""

    def held():
        return [len(list(Path("/proc/self", kind).iterdir())) for kind in ("fd", "task")]

    def body(rank, folder):
        counts = []
        for turn in range(3):
            join(rank, 2, folder)
            group = dist.new_group()
            if rank != turn % 2:
                wait_until(f"future {turn} is waiting")
            future = dist.all_reduce(torch.ones(1), group=group, async_op=True).get_future()
            announce(f"future {turn} is waiting")
            future.wait()
            dist.destroy_process_group()
            with fails("has been destroyed"):
                group.barrier()
            counts.append(held())
        eventually(lambda: held() <= counts[1])  # a thread stays listed for a moment after it has been joined

    in_processes(2, body)


def test_a_job_on_one_host_opens_no_port():
    def listeners():
        own = {link.readlink().name for link in Path("/proc/self/fd").iterdir() if link.exists()}
        rows = [
            line.split() for table in Path("/proc/self/net").glob("tcp*") for line in table.read_text().splitlines()
        ]
        return [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own]

    def body(rank, folder):
        seen = []
        looking = threading.Timer(0.7, lambda: seen.append(listeners()))
        looking.start()
        if rank == 2:
            time.sleep(1.5)
        with joined(rank, 3, folder):
            looking.join()
            assert seen == [[]]

    in_processes(3, body)


def test_the_summary_and_the_groups_follow_the_topology(islands):
    def body(rank):
        assert tutti.summary().startswith("3 ranks on 1 host, from torch.distributed; transport shm")
        assert "NVLink islands: ranks 0, 2 | rank 1" in tutti.summary()
        assert members(tutti.host_group()) == [0, 1, 2]
        assert members(tutti.island_group()) == ([1] if rank == 1 else [0, 2])
        if rank == 0:
            assert tutti.summary(tutti.island_group()).startswith("2 ranks")

    on_ranks(3, body, **islands)


def test_without_tutti_underneath_its_functions_say_so():
    def body(rank, folder):
        with pytest.raises(RuntimeError, match="no process group yet"):
            tutti.summary()
        join(rank, 1, folder, "gloo")
        with pytest.raises(ValueError, match='backend is "gloo"'):
            tutti.host_group()

    in_processes(1, body)


@pytest.mark.parametrize(
    ("size", "gpus", "log", "said"), [(1, 4, "warn", 1), (1, 1, "warn", 0), (2, 4, "warn", 0), (1, 4, "off", 0)]
)
def test_a_world_of_one_that_sees_several_gpus_says_so_once(size, gpus, log, said):
    def body(rank, folder):
        torch.cuda.device_count = lambda: gpus
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for _ in range(2):
                join(rank, size, folder)
                dist.new_group([0])
                dist.destroy_process_group()
        assert sum("world of one rank, but it can see 4 GPUs" in str(each.message) for each in caught) == said

    in_processes(size, body, TUTTI_LOG=log)


def test_a_new_group_waits_for_its_ranks_under_its_own_timeout_if_that_is_longer():
    def body(rank):
        set_timeout(1)
        meet()
        time.sleep(1.5 * rank)
        assert members(dist.new_group(timeout=timedelta(seconds=30))) == [0, 1]

    on_ranks(2, body)
