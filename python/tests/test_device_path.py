"""Tensors on GPUs."""

import copy
import math
import os
import re
import signal
import threading
import time
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.distributed._functional_collectives import allow_inflight_collective_as_graph_input_ctx

from calls import CHECKS, Calls, plain, same, transposed, values, with_gaps
from gpus import KIND, count_gpus, in_processes_with_gpus, memory_allocated, on_gpus, stall
from ranks import announce, die, eventually, fails, join, meet, set_timeout, wait_until
from tutti import _native

pytestmark = pytest.mark.usefixtures("needs_gpu")


def make_each_kind_of_call(check, nccl):
    def body(_rank, gpu):
        for layouts, background in [([plain], False), ([plain, transposed, with_gaps], True)]:
            getattr(Calls(gpu, layouts, background), check)()

    on_gpus(3, body, TUTTI_NCCL=nccl)


@pytest.mark.parametrize("check", CHECKS)
def test_each_collective_is_right_through_nccl(check):
    make_each_kind_of_call(check, "all")


@pytest.mark.parametrize("check", CHECKS)
def test_each_collective_is_right_through_the_host(check):
    make_each_kind_of_call(check, "off")


@pytest.mark.parametrize("algorithm", ["one_step", "two_step"])
def test_a_named_direct_algorithm_takes_peer_memory(algorithm, tmp_path, capfd):
    (tmp_path / "matrix").write_text(" GPU0 GPU1 GPU2\nGPU0 X NV4 NV4\nGPU1 NV4 X NV4\nGPU2 NV4 NV4 X\n")

    def body(_rank, gpu):
        for check in CHECKS:
            getattr(Calls(gpu, [plain, transposed], True), check)()

    on_gpus(3, body, TUTTI_ALGORITHM=algorithm, TUTTI_TOPOLOGY=str(tmp_path / "matrix"), TUTTI_LOG="info")
    assert "peer memory has passed its test" in capfd.readouterr().err


def test_in_gloos_place_it_takes_tensors_through_the_host_and_starts_no_nccl():
    def body(rank, gpu):
        for check in CHECKS:
            getattr(Calls(gpu, [plain, transposed], True), check)()
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False).to(gpu))
        stall(20)
        model(torch.tensor([rank + 1.0]).to(gpu)).backward()
        assert model.module.weight.grad.item() == 2
        assert not {"tutti-proxy\n", "tutti-watchdog\n"} & {
            each.read_text() for each in Path("/proc/self/task").glob("*/comm")
        }

    on_gpus(3, body, backend=f"cpu:gloo,{KIND}:gloo", TUTTI_REPLACE="gloo")


def test_a_message_of_another_float8_type_is_an_error():
    def body(rank, gpu):
        data = torch.ones(4).to([torch.float8_e4m3fn, torch.float8_e5m2][rank]).to(gpu)

        def pass_it_on():
            dist.send(data, 1) if rank == 0 else dist.recv(data, 0)
            dist.barrier()

        with fails("A receive must have the type"):
            pass_it_on()

    on_gpus(2, body)


def test_one_group_takes_tensors_of_both_kinds():
    def body(rank, gpu):
        tensors = [values(rank, 5).to(device) for device in [gpu, "cpu", gpu, "cpu"]]
        for work in [dist.all_reduce(each, async_op=True) for each in tensors]:
            work.wait()
        for each in tensors:
            same(each, values(0, 5) + values(1, 5))

    on_gpus(2, body)


def late_copy(tensor, gpu):
    """Its values arrive only after a while on the current stream."""
    source, late = tensor.to(gpu), torch.zeros_like(tensor).to(gpu)
    stall(150)
    return late.copy_(source)


@pytest.mark.parametrize("finish", [lambda work: work.wait(), lambda work: work.get_future().wait()])
def test_a_call_follows_the_stream_that_made_it_and_holds_the_stream_that_waits(finish):
    def body(rank, gpu):
        dist.all_reduce(values(rank, 4, 3).to(gpu).t())  # loading a kernel later would wait out the stall
        with torch.Stream(gpu):
            data = late_copy(values(rank, 4, 3), gpu).t()
            work = dist.all_reduce(data, async_op=True)
        with torch.Stream(gpu):
            finish(work)
            same(data, (values(0, 4, 3) + values(1, 4, 3)).t())
        assert work.is_completed()

    on_gpus(2, body)


def test_neither_a_call_nor_its_wait_holds_the_host():
    def body(rank, gpu):
        data = torch.ones(1).to(gpu)
        dist.all_reduce(data)
        if rank == 1:
            dist.recv(torch.ones(1), 0)
        work = dist.all_reduce(data, async_op=True)
        work.wait()
        if rank == 0:
            assert not work.is_completed()
            with fails("has waited 20 ms for its GPU"):
                work.wait(timedelta(milliseconds=20))
            dist.send(torch.ones(1), 1)
        same(data, torch.tensor([4.0]))

    on_gpus(2, body)


def test_an_input_that_is_dropped_is_not_reused_while_the_call_needs_it():
    def body(rank, gpu):
        whole = torch.zeros(2, 1000).to(gpu)
        dist.all_reduce(whole)
        if rank == 1:
            time.sleep(0.2)
        first = dist.all_reduce(whole, async_op=True)
        second = dist.all_gather_single(whole, values(rank, 1, 1000).to(gpu), async_op=True)
        torch.zeros(1, 1000).to(gpu)
        first.wait()
        second.wait()
        same(whole, torch.cat([values(0, 1, 1000), values(1, 1, 1000)]))

    on_gpus(2, body)


def test_an_input_is_kept_if_nobody_waits_and_is_free_at_once_after_a_wait():
    def body(rank, gpu):
        whole = torch.zeros(2, 1000).to(gpu)
        dist.all_reduce(whole)
        if rank == 1:
            time.sleep(0.2)
        dist.all_reduce(whole, async_op=True)
        dist.all_gather_single(whole, values(rank, 1, 1000).to(gpu), async_op=True)
        torch.zeros(1, 1000).to(gpu)
        dist.barrier()
        same(whole, torch.cat([values(0, 1, 1000), values(1, 1, 1000)]))

        large = torch.empty(2 << 20, device=gpu)
        part = torch.empty(1 << 20, device=gpu)
        address = part.data_ptr()
        stall(200)
        dist.all_gather_single(large, part, async_op=True).wait()
        del part
        assert torch.empty(1 << 20, device=gpu).data_ptr() == address

    on_gpus(2, body)


def test_scratch_space_comes_from_pytorchs_allocator_and_only_once():
    def body(_rank, gpu):
        data = torch.ones(1000, dtype=torch.float16).to(gpu)
        before = memory_allocated()
        dist.all_reduce(data)
        assert memory_allocated() == before
        for _ in range(2):
            dist.all_reduce(data, dist.ReduceOp.AVG)
            assert memory_allocated() == before + (4 << 20)

    on_gpus(2, body)


def test_a_barrier_waits_for_the_calls_on_gpus_and_for_the_current_stream():
    def body(rank, gpu):
        dist.all_reduce(torch.ones(1).to(gpu))
        work = dist.all_reduce(late_copy(values(rank, 3), gpu), async_op=True)
        dist.barrier()
        assert work.is_completed()
        stall(300)
        later = torch.accelerator.current_stream().record_event()
        dist.barrier()
        assert later.query()

    on_gpus(2, body)


@pytest.mark.parametrize("on_gpu", [False, True])
def test_a_wait_takes_a_call_off_pytorchs_list_of_those_in_flight(on_gpu):
    def body(_rank, gpu):
        with allow_inflight_collective_as_graph_input_ctx():
            dist.all_reduce(torch.ones(1).to(gpu if on_gpu else "cpu"), async_op=True).wait()
            assert torch._C._distributed_c10d._get_work_registry_size() == 0

    on_gpus(2, body)


def test_a_message_needs_only_its_two_ranks_and_with_a_tag_may_come_from_anyone():
    def body(rank, gpu):
        data = values(rank, 9).to(gpu)
        if rank == 0:
            dist.send(data, 2)
            with fails("a receive from any rank needs a tag other than 0"):
                dist.recv(data)
            assert dist.recv(data, tag=1) == 2
            same(data, values(0, 9) + 1)
        if rank == 2:
            dist.recv(data, 0)
            dist.send(data + 1, 0, tag=1)

    on_gpus(3, body)


def test_a_bound_device_connects_at_once_and_lets_a_mesh_split_the_group():
    def body(rank, folder, gpu):
        join(rank, 4, folder, device_id=gpu)
        data = torch.tensor([float(rank)]).to(gpu)
        if rank < 2:
            dist.batch_isend_irecv([dist.P2POp(dist.irecv if rank else dist.isend, data, 1 - rank)])[0].wait()
        dist.all_reduce(data, group=dist.split_group(split_ranks=[[0, 2], [1, 3]]))
        same(data, torch.tensor([3.0 if rank % 2 else 2.0]))
        dist.destroy_process_group()

    in_processes_with_gpus(4, body)


def test_ddp_averages_gradients():
    def body(rank, gpu):
        torch.manual_seed(0)
        alone = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2))
        model = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(alone).to(gpu))
        for step in range(3):
            model(values(step, 2, 5, 4)[rank].to(gpu)).mean().backward()
            alone(values(step, 2, 5, 4)).mean().backward()
        for ours, expected in zip(model.parameters(), alone.parameters(), strict=True):
            torch.testing.assert_close(ours.grad.cpu(), expected.grad)

    on_gpus(2, body)


def test_a_second_gpu_in_one_rank_is_refused():
    if count_gpus() == 1:
        pytest.skip("it takes two GPUs")

    def body(_rank, gpu):
        dist.all_reduce(torch.ones(1).to(gpu))
        with fails(f"has used this process group on {KIND}:0, and now on {KIND}:1"):
            dist.all_reduce(torch.ones(1).to(f"{KIND}:1"))

    on_gpus(1, body)


@pytest.mark.parametrize(
    ("fault", "message"),
    [(die, r"rank 1 \(.*\) went away"), (lambda: None, r"(?s)differs between ranks.*of 2 x float32")],
)
def test_a_failure_on_the_gpus_names_the_rank(fault, message):
    def body(rank, gpu):
        dist.all_reduce(torch.ones(1).to(gpu))
        dist.barrier()
        meet()
        if rank == 1:
            fault()
        with fails(message):
            dist.all_reduce(torch.ones(1 + rank).to(gpu), async_op=True).wait(timedelta(seconds=20))
            dist.barrier()  # real NCCL may end calls that differ, before the hosts have compared them

    on_gpus(2, body, killed=[1] if fault is die else [], GPU_DOUBLE_MISMATCH="hangs")


def test_ctrl_c_frees_a_stream_that_waits_for_another_rank():
    def body(rank, folder, gpu):
        join(rank, 2, folder, timeout=3600)
        data = torch.ones(1).to(gpu)
        dist.all_reduce(data)
        meet()
        if rank == 1:
            return wait_until("rank 0 is interrupted")
        dist.all_reduce(data)

        def read_until_ctrl_c():
            threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
            data.cpu().tolist()

        with pytest.raises(KeyboardInterrupt):
            read_until_ctrl_c()
        return announce("rank 0 is interrupted")

    in_processes_with_gpus(2, body)


def test_the_end_of_a_group_waits_for_its_calls_unless_an_exception_is_being_handled():
    def body(rank, folder, gpu):
        join(rank, 2, folder, timeout=3600)
        data, group = torch.ones(1).to(gpu), dist.new_group()
        dist.all_reduce(data)
        work = dist.all_reduce(late_copy(torch.ones(1), data.device), group=group, async_op=True)
        dist.destroy_process_group(group)
        assert work.is_completed()
        same(work.result()[0], torch.tensor([2.0]))
        if rank == 1:
            return wait_until("rank 0 has ended")
        dist.all_reduce(data)
        try:
            raise ValueError
        except ValueError:
            dist.destroy_process_group()
        return announce("rank 0 has ended")

    in_processes_with_gpus(2, body)


@pytest.mark.parametrize("background", [False, True])
def test_a_call_that_copies_its_inputs_sees_the_results_of_earlier_calls(background):
    def body(rank, gpu):
        parts, mine = [torch.ones(3).to(gpu) for _ in range(2)], torch.zeros(3).to(gpu)
        dist.all_reduce(mine)
        time.sleep(0.2 * rank)
        for each in parts:
            dist.all_reduce(each, async_op=True)
        Calls(gpu, background=background).call(dist.reduce_scatter, mine, parts)
        same(mine, torch.full((3,), 4.0))

    on_gpus(2, body)


def test_a_message_with_a_tag_lands_after_the_earlier_work_of_its_stream():
    def body(rank, gpu):
        if rank == 1:
            return dist.send(torch.full((2,), 7.0).to(gpu), 0, tag=1)
        with torch.Stream(gpu):
            room = late_copy(torch.zeros(2), gpu)
            work = dist.irecv(room, 1, tag=1)
            time.sleep(0.1)
            work.wait()
            return same(room, torch.full((2,), 7.0))

    on_gpus(2, body)


def test_a_batch_that_an_exception_left_open_swallows_no_later_call():
    def body(rank, gpu):
        data = torch.ones(2).to(gpu)
        with fails("as after expand"):
            dist.batch_isend_irecv(
                [dist.P2POp(dist.isend, data, 1 - rank), dist.P2POp(dist.irecv, data[:1].expand(2), 1 - rank)]
            )
        dist.distributed_c10d._world.pg_coalesce_state.clear()
        Calls(gpu).check_chain_of_messages()

        dist.group.WORLD._start_coalescing(gpu)
        dist.all_reduce(data)
        same(data, torch.full((2,), 2.0))
        with fails("part of a coalesced batch that has not ended"):
            dist.recv(data, 1 - rank)
        Calls(gpu).check_chain_of_messages()

    on_gpus(2, body)


def test_a_first_message_that_meets_a_first_batch_says_so():
    def body(rank, gpu):
        data = torch.ones(2).to(gpu)
        set_timeout(1)
        meet()
        with fails("This was in connecting (two|the) GPUs"):
            dist.recv(data, 0) if rank else dist.batch_isend_irecv([dist.P2POp(dist.isend, data, 1)])

    on_gpus(2, body)


def test_a_failure_that_no_call_has_raised_is_raised_at_the_end_of_the_group():
    def body(rank, gpu):
        data = torch.ones(1).to(gpu)
        dist.all_reduce(data)
        dist.barrier()
        meet()
        if rank == 1:
            wait_until("the call is on its stream")
            die()
        dist.all_reduce(data)
        announce("the call is on its stream")
        with fails("went away"):
            dist.destroy_process_group()

    on_gpus(2, body, killed=[1])


def test_a_read_behind_a_late_gpu_ends_the_process_and_names_the_rank(capfd):
    def body(rank, gpu):
        data = torch.ones(1).to(gpu)
        dist.all_reduce(data)
        dist.barrier()
        meet()
        set_timeout(1 if rank == 0 else 30)
        if rank == 1:
            stall(3000)
        work = dist.all_reduce(data, async_op=True)
        eventually(work.is_completed) if rank == 0 else work.wait()
        data.cpu()

    on_gpus(2, body, ended=[0, 1])
    printed = capfd.readouterr().err
    assert len(re.findall(r"rank 1 \(.*\) kept work on the GPUs waiting for 1 s", printed)) == 2
    assert printed.count("tutti is ending this process") == 2


def test_min_max_and_a_mean_keep_their_meaning_on_gpus():
    def body(rank, gpu):
        def reduced(value, dtype, op):
            data = torch.tensor([value], dtype=dtype).to(gpu)
            dist.all_reduce(data, op)
            return data.cpu().item()

        for dtype in (torch.float32, torch.bfloat16):
            for op in (dist.ReduceOp.MIN, dist.ReduceOp.MAX):
                assert math.isnan(reduced(math.nan if rank == 1 else 1, dtype, op))
        assert reduced(2**-24, torch.float16, dist.ReduceOp.AVG) == 2**-24
        assert reduced(1.25, torch.bfloat16, dist.ReduceOp.AVG) == 1.25

    on_gpus(3, body)


def test_a_failure_that_one_group_raises_at_exit_is_no_signal_to_the_others():
    def body(rank, gpu):
        alive, doomed = dist.new_group([0, 1]), dist.new_group([0, 2])
        if rank == 1:
            with fails("left before"):
                dist.all_reduce(torch.ones(1), group=alive)
            return
        data = torch.ones(1).to(gpu)
        dist.all_reduce(data, group=doomed)
        dist.barrier(doomed)
        if rank == 2:
            wait_until("the call is on its stream")
            die()
        dist.all_reduce(data, group=doomed)
        announce("the call is on its stream")
        with fails("went away"):
            _native.close_all()

    on_gpus(3, body, killed=[2])
