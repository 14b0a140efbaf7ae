import copy
import threading

import pytest
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

from calls import CHECKS, Calls, plain, same, transposed, values, with_gaps
from ranks import eventually, fails, on_ranks


def backend():
    """PyTorch's dispatcher refuses or copies some kinds of tensor before they come this far."""
    return dist.group.WORLD._get_backend(torch.device("cpu"))


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize(("size", "transport"), [(1, "auto"), (3, "auto"), (3, "tcp")])
def test_each_collective_is_right_in_any_layout_now_or_in_the_background(check, size, transport):
    def body(_rank):
        for layouts in [[plain], [plain, transposed, with_gaps]]:
            for background in [False, True]:
                getattr(Calls("cpu", layouts, background), check)()

    on_ranks(size, body, TUTTI_TRANSPORT=transport)


def test_lazily_conjugated_and_channels_last_tensors_count_by_their_values():
    def body(rank):
        number = torch.tensor([1 + 2j, 3 - 1j])
        data = number.conj() if rank == 0 else number.conj().resolve_conj()
        backend().allreduce([data]).wait()
        same(data.resolve_conj(), torch.tensor([2 - 4j, 6 + 2j]))
        image = values(rank, 2, 3, 4, 5)
        image = image.to(memory_format=torch.channels_last) if rank == 0 else image
        dist.all_reduce(image)
        same(image, values(0, 2, 3, 4, 5) + values(1, 2, 3, 4, 5))

    on_ranks(2, body)


def test_strided_parameters_and_inference_tensors_can_be_written_in_the_background():
    def body(rank):
        with torch.inference_mode():
            frozen = values(rank, 3, 4).t()
        for data in [frozen, torch.nn.Parameter(values(rank, 3, 4).t())]:
            dist.broadcast(data, 1, async_op=True).wait()
            same(data.detach(), values(1, 3, 4).t())

    on_ranks(2, body)


def test_types_that_cannot_be_added_can_be_moved():
    def body(rank):
        whole = torch.zeros(6, dtype=torch.float8_e4m3fn)
        dist.all_gather_single(whole, values(rank, 3, dtype=torch.float8_e4m3fn))
        same(whole.float(), torch.cat([values(0, 3), values(1, 3)]))

    on_ranks(2, body)


def test_objects_travel():
    def body(rank):
        def thing(owner):
            return {"rank": owner, "text": "é" * 1000 * owner}

        things = [thing(owner) for owner in range(3)]
        everyone = [None] * 3
        dist.all_gather_object(everyone, thing(rank))
        assert everyone == things
        at_root = [None] * 3 if rank == 1 else None
        dist.gather_object(thing(rank), at_root, dst=1)
        assert at_root == (things if rank == 1 else None)
        held = [thing(rank)]
        dist.broadcast_object_list(held, src=2)
        assert held == [thing(2)]
        dist.scatter_object_list(held, things, src=0)
        assert held == [thing(rank)]
        if rank == 2:
            dist.send_object_list(held, dst=0)
        if rank == 0:
            assert dist.recv_object_list(held, src=2) == 2
            assert held == [thing(2)]

    on_ranks(3, body)


def test_sparse_tensors_are_all_reduced():
    def body(rank):
        def rows(owner):
            dense = torch.zeros(6, 2)
            dense[: 2 * owner] = values(owner, 2 * owner, 2) + 1
            return dense

        for op, divisor in [(ReduceOp.SUM, 1), (ReduceOp.AVG, 3)]:
            data = rows(rank).to_sparse(1)
            dist.all_reduce(data, op)
            assert data.is_sparse
            same(data.to_dense(), sum(map(rows, range(3))) / divisor)
        with fails(r"sparse tensor of rank \d is \[\d, 2\] with 1 sparse dimensions, and that of rank \d is not"):
            dist.all_reduce(torch.ones(2 + rank, 2).to_sparse(1))

    on_ranks(3, body)


def test_sparse_gradients_are_averaged_by_ddp():
    def body(rank):
        torch.manual_seed(0)
        alone = torch.nn.Embedding(10, 3, sparse=True)
        model = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(alone))
        model(torch.tensor([rank, 7])).square().sum().backward()
        (alone(torch.tensor([0, 7, 1, 7])).square().sum() / 2).backward()
        torch.testing.assert_close(model.module.weight.grad.to_dense(), alone.weight.grad.to_dense())

    on_ranks(2, body)


def test_functional_collectives_and_dtensor_work():
    from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor

    def body(_rank):
        mesh = dist.init_device_mesh("cpu", (2, 2))
        left = distribute_tensor(values(0, 6, 8), mesh, [Shard(0), Shard(1)])
        right = distribute_tensor(values(1, 8, 5), mesh, [Replicate(), Shard(0)])
        product = left @ right
        assert product.placements[1] == Partial()
        same(product.redistribute(mesh, [Shard(1), Shard(0)]).full_tensor(), values(0, 6, 8) @ values(1, 8, 5))

    on_ranks(4, body)


def test_a_future_completes_with_nobody_waiting_and_its_callback_may_wait_for_another():
    def body(rank):
        def again(first):
            return dist.all_reduce(first.value()[0], async_op=True).get_future().wait()[0]

        if rank == 1:
            dist.recv(torch.zeros(1), 0)
        chained = dist.all_reduce(torch.ones(3), async_op=True).get_future().then(again)
        if rank == 0:
            dist.send(torch.zeros(1), 1)
        eventually(chained.done)
        same(chained.value(), torch.full((3,), 4.0))

    on_ranks(2, body)


def test_a_future_is_complete_once_its_work_has_been_waited_for():
    def body(rank):
        for _ in range(300):
            work = dist.all_reduce(torch.tensor([rank + 1.0]), async_op=True)
            future = work.get_future()
            work.wait()
            assert work.is_completed()
            assert future.value()[0].item() == work.result()[0].item() == 3

    on_ranks(2, body)


def test_a_call_whose_work_and_tensors_are_dropped_still_takes_its_turn():
    def body(rank):
        kept = values(rank, 4, 3).t()
        dist.all_reduce(torch.ones(1_000_000), async_op=True)
        dist.all_reduce(kept, async_op=True)
        dist.barrier()
        same(kept, (values(0, 4, 3) + values(1, 4, 3)).t())

    on_ranks(2, body)


def test_finished_calls_let_go_of_their_tensors():
    def body(_rank):
        for finish in [lambda work: work.wait(), lambda work: work.get_future().wait(), lambda _work: None]:
            data = torch.ones(10)
            finish(dist.all_reduce(data, async_op=True))
            dist.barrier()
            eventually(lambda data=data: data._use_count() == 1)

    on_ranks(2, body)


def test_threads_may_use_groups_and_tags_side_by_side():
    def body(rank):
        results = []

        def work(number, group):
            for step in range(200):
                data = torch.tensor([float(step)])
                dist.all_reduce(data, group=group)
                echo = torch.zeros(1)
                arrival = dist.irecv(echo, 1 - rank if step % 2 else None, tag=number)
                dist.send(data + number, 1 - rank, tag=number)
                arrival.wait()
                results.append(echo.item() == 2 * step + number)

        threads = [threading.Thread(target=work, args=(number, dist.new_group())) for number in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert results == [True] * 600

    on_ranks(2, body)


MISUSES = {
    "ReduceOp.BAND is not defined on tensors of type Float": lambda: dist.all_reduce(torch.ones(1), ReduceOp.BAND),
    "ReduceOp.AVG is not defined on tensors of type Bool": lambda: dist.all_reduce(torch.ones(1) > 0, ReduceOp.AVG),
    "of type Float8_e5m2": lambda: dist.all_reduce(torch.ones(1).to(torch.float8_e5m2)),
    "broadcast: there is no rank 2 in a group of 2": lambda: dist.broadcast(torch.ones(1), group_src=2),
    "send: there is no rank 5": lambda: dist.send(torch.ones(1), group_dst=5),
    "a list has 1 tensors for 2 ranks": lambda: dist.all_gather([torch.ones(1)], torch.ones(1)),
    "`in` has 3 elements": lambda: dist.all_gather_single(torch.ones(4), torch.ones(3)),
    "of one type, but are Double and Float": lambda: dist.all_gather_single(torch.ones(2), torch.ones(1).double()),
    "first dimension is 3, which 2 ranks cannot share": lambda: dist.all_to_all_single(torch.ones(3), torch.ones(3)),
    "add up to 3": lambda: dist.all_to_all_single(torch.ones(4), torch.ones(4), [2, 2], [1, 2]),
    "a split size is -1": lambda: dist.all_to_all_single(torch.ones(4), torch.ones(4), [2, 2], [-1, 5]),
    r"as after expand\(\)": lambda: dist.all_reduce(torch.ones(1).expand(3)),
    "takes no SparseCsr tensor": lambda: backend().allreduce([torch.eye(2).to_sparse_csr()]),
    "broadcast: it takes no Sparse tensor": lambda: backend().broadcast([torch.eye(2).to_sparse()]),
    "a sparse tensor takes only ReduceOp.SUM": lambda: dist.all_reduce(torch.eye(2).to_sparse(), ReduceOp.MAX),
    "one tensor or list from each rank, not 2": lambda: dist.group.WORLD.allreduce([torch.ones(1), torch.ones(1)]),
}


@pytest.mark.parametrize("message", MISUSES)
def test_misuse_is_refused_by_name_and_the_group_goes_on(message):
    def body(rank):
        if rank == 0:
            with fails(message):
                MISUSES[message]()
        Calls().check_all_gather()

    on_ranks(2, body)


def test_the_profiler_sees_each_call():
    def body(_rank):
        with torch.autograd.profiler.profile(record_shapes=True) as profile:
            dist.all_reduce(torch.ones(2, 3))
        (event,) = [each for each in profile.function_events if each.name == "tutti:all_reduce"]
        assert event.input_shapes == [[2, 3]]

    on_ranks(2, body)


def test_a_callback_may_wait_for_a_future_that_completes_after_its_own():
    def body(rank):
        other = dist.new_group()
        if rank == 1:
            dist.recv(torch.ones(1), 0)
            dist.all_reduce(torch.ones(1))
            dist.recv(torch.ones(1), 0)
            dist.all_reduce(torch.ones(1), group=other)
            return dist.send(torch.full((1,), 5.0), 0)
        first, second = (
            dist.all_reduce(torch.ones(1), group=each, async_op=True).get_future() for each in (None, other)
        )

        def wait_for_more(_):
            dist.send(torch.ones(1), 1)
            return second.wait()[0] + dist.irecv(torch.ones(1), 1).get_future().wait()[0]

        chained = first.then(wait_for_more)
        dist.send(torch.ones(1), 1)
        return same(chained.wait(), torch.tensor([7.0]))

    on_ranks(2, body)
