"""TUTTI_REPLACE=gloo: programs that are written for Gloo."""

import shlex
import time
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import tutti
from calls import CHECKS, Calls
from ranks import announce, fails, in_processes, join, meet, members, on_ranks, run, set_timeout, sockets, wait_until

REPLACE = {"TUTTI_REPLACE": "gloo"}
WHICH = """
import sys, torch, torch.distributed as dist
print("loaded" if "tutti" in sys.modules else "not loaded")
dist.init_process_group(store=dist.HashStore(), rank=0, world_size=1, backend="gloo")
print(dist.get_backend(), "is", dist.group.WORLD._get_backend(torch.device("cpu")).name())
"""


def is_tutti(group):
    return group._get_backend(torch.device("cpu")).name() == "tutti"


def like_vllm(store, rank, size, *more, **named):
    group = dist.ProcessGroup(store, rank, size)
    backend = dist.distributed_c10d.ProcessGroupGloo(store, rank, size, *more, **named)
    assert isinstance(backend, dist.ProcessGroupGloo)
    group._set_default_backend(dist.ProcessGroup.BackendType.GLOO)
    backend._set_sequence_number_for_group()
    group._register_backend(torch.device("cpu"), dist.ProcessGroup.BackendType.GLOO, backend)
    return group


def total(value, group):
    data = torch.tensor([value])
    group.allreduce([data]).wait()
    return data.item()


@pytest.mark.parametrize(("value", "backend"), [("gloo", "tutti"), (" Gloo ", "tutti"), ("", "gloo"), ("glo", "gloo")])
def test_the_variable_alone_decides(value, backend):
    output = run(f"python -c {shlex.quote(WHICH)}", TUTTI_REPLACE=value).stdout
    assert "not loaded\n" in output
    assert f"gloo is {backend}\n" in output
    assert ("TUTTI_REPLACE" in output) == (value == "glo")


@pytest.mark.parametrize("backend", ["gloo", "cpu:gloo", "cpu:gloo,cuda:gloo"])
def test_every_group_of_gloos_is_tuttis(backend):
    def body(rank):
        before = sockets()
        groups = [dist.group.WORLD, dist.new_group(), dist.new_group(backend="gloo")]
        assert all(is_tutti(each) and members(each) == [0, 1, 2] for each in groups)
        assert dist.get_backend(groups[2]) == "gloo"
        assert sockets() == before
        assert tutti.summary().startswith("3 ranks on 1 host")
        dist.monitored_barrier(groups[2])
        meet()

    on_ranks(3, body, backend=backend, **REPLACE)


def test_each_collective_is_right():
    def body(_rank):
        for check in CHECKS:
            getattr(Calls(), check)()

    on_ranks(3, body, backend="gloo", **REPLACE)


def test_a_group_that_is_built_from_a_store_trains_and_shares_connections():
    def body(rank, folder):
        store = dist.FileStore(str(folder / "store"), -1)
        everyone = like_vllm(dist.PrefixStore("all", store), rank, 3, timeout=timedelta(seconds=30))
        before = sockets()
        if rank != 1:
            pair = like_vllm(dist.PrefixStore("pair", store), (2 - rank) // 2, 2, timedelta(seconds=30))
            assert is_tutti(pair)
            assert total(rank + 1, pair) == 4
        assert total(rank, everyone) == 3
        assert sockets() == before
        meet()

    in_processes(3, body, **REPLACE)


def test_groups_share_connections_beside_a_default_group_of_another_backend():
    def body(rank, folder):
        from torch.testing._internal.distributed import fake_pg  # noqa: F401 (it stands for NCCL)

        join(rank, 3, folder, "fake")
        groups = [dist.new_group(backend="gloo")]
        before = sockets()
        groups += [dist.new_group(ranks, backend="gloo") for ranks in ([0, 1], [1, 2], [0, 1, 2])]
        sums = [total(rank, each) for each in groups if isinstance(each, dist.ProcessGroup)]
        assert sums == [[3, 1, 3], [3, 1, 3, 3], [3, 3, 3]][rank]
        assert sockets() == before
        meet()

    in_processes(3, body, **REPLACE)


def test_ddp_reads_gloos_options_from_the_stand_in():
    def body(_rank):
        logged = DistributedDataParallel(torch.nn.Linear(2, 2))._get_ddp_logging_data()
        assert (logged["backend_name"], logged["gloo_num_threads"]) == ("gloo", 2)

    on_ranks(2, body, backend="gloo", **REPLACE)


def test_the_debugging_wrapper_takes_the_stand_in():
    def body(rank, folder):
        dist.set_debug_level(dist.DebugLevel.DETAIL)
        join(rank, 2, folder, "gloo")
        assert members(dist.new_group()) == [0, 1]
        meet()

    in_processes(2, body, **REPLACE)


def test_a_monitored_barrier_names_the_late_rank():
    def body(rank):
        if rank != 1:
            with fails("waited 500 ms for rank 1"):
                dist.monitored_barrier(timeout=timedelta(seconds=0.5))
        meet()

    on_ranks(3, body, backend="gloo", **REPLACE)


@pytest.mark.parametrize("early", [False, True])
def test_a_receive_takes_a_shorter_message_of_any_type_but_no_longer_one(early):
    def body(rank):
        if rank == 0:
            for tag, data in enumerate([torch.tensor([1, 2]), torch.ones(2).view(torch.uint8), torch.ones(1)]):
                dist.send(data, 1, tag=tag)
            dist.send(torch.ones(3), 1, tag=3)
            return wait_until("all is received")
        columns, floats = torch.full((4, 2), 9), torch.zeros(3)
        buffers = [(0, columns[:, 1]), (1, floats), (2, torch.ones(1))]
        for tag, buffer in reversed(buffers) if early else buffers:
            dist.recv(buffer, 0, tag=tag)
        assert columns.t().tolist() == [[9, 9, 9, 9], [1, 2, 9, 9]]
        assert floats.tolist() == [1, 1, 0]
        with fails("differs between ranks"):
            dist.recv(torch.ones(2), 0, tag=3)
        return announce("all is received")

    on_ranks(2, body, backend="gloo", **REPLACE)


@pytest.mark.parametrize("backend", ["gloo", "tutti"])
@pytest.mark.parametrize("source", [1, None])
def test_the_timeout_of_a_receive_runs_from_its_wait(backend, source):
    def body(rank):
        set_timeout(1)
        stop, never = torch.zeros(1), torch.zeros(1)
        if rank == 0:
            works = [dist.irecv(stop, source, tag=1), dist.irecv(never, source, tag=2)]
        time.sleep(2.5)
        meet()
        if rank == 1:
            dist.send(torch.ones(1), 0, tag=1)
        meet()
        if rank == 0:
            works[0].wait()
            assert stop.item() == 1
            with fails("waited 1 s"):
                works[1].wait()
        meet()

    on_ranks(2, body, backend=backend, **REPLACE)


def test_options_give_the_timeout():
    def body(rank, folder):
        options = dist.ProcessGroupGloo._Options()
        options._devices = [dist.ProcessGroupGloo.create_device(hostname="127.0.0.1")]
        options._timeout, options._threads = timedelta(seconds=77), 4
        group = like_vllm(dist.FileStore(str(folder / "store"), -1), rank, 2, options)
        assert total(1, group) == 2
        backend = group._get_backend(torch.device("cpu"))
        assert backend.options._timeout == timedelta(seconds=77)
        backend._set_default_timeout(timedelta(seconds=5))
        assert backend.options._timeout == timedelta(seconds=5)
        meet()

    in_processes(2, body, **REPLACE)


def test_many_groups_take_turns_on_few_threads():
    def body(_rank):
        for group in [dist.new_group() for _ in range(30)]:
            dist.all_reduce(torch.ones(1), group=group, async_op=True).wait()
            time.sleep(0.01)
        names = [each.read_text().strip() for each in Path("/proc/self/task").glob("*/comm")]
        assert 1 <= names.count("tutti-async") <= 10

    on_ranks(2, body, backend="gloo", **REPLACE)
