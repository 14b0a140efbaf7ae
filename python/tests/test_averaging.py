"""tutti.ParameterAverager"""

import pytest
import torch
import torch.distributed as dist
from torch.distributed.optim import PostLocalSGDOptimizer

import tutti
from ranks import on_ranks


def test_each_level_averages_at_its_own_period(islands):
    def body(rank):
        averager = tutti.ParameterAverager(island=1, world=3, warmup_steps=1)
        weight, counter = torch.nn.Parameter(torch.zeros(2)), torch.tensor([rank])
        seen = []
        for _ in range(4):
            weight.data.fill_([0, 9, 6][rank])
            averager.average_parameters([{"params": [weight, counter]}, {"params": [weight]}])
            seen.append(weight[0].item())
        assert seen == [[0, 3, 3, 5], [9, 9, 9, 5], [6, 3, 3, 5]][rank]
        assert counter.item() == rank
        weight.data.fill_(rank)
        averager.average_over_world([weight])
        assert weight.tolist() == [1, 1]

    on_ranks(3, body, **islands)


def test_averaging_fits_pytorchs_optimizer_though_only_one_rank_has_a_gradient():
    def body(rank):
        weight = torch.nn.Parameter(torch.zeros(1))
        optimizer = PostLocalSGDOptimizer(torch.optim.SGD([weight], lr=1), tutti.ParameterAverager(host=2))
        weight.grad = torch.ones(1) if rank == 0 else None
        optimizer.step()
        optimizer.step()
        assert weight.item() == -1
        assert optimizer.state_dict()["step"] == 2

    on_ranks(2, body)


def test_periods_that_make_no_sense_or_differ_are_refused():
    def body(rank):
        for periods, message in [
            ({}, "at least one"),
            ({"host": 0}, "`host` is 0"),
            ({"world": 2.5}, "`world` is 2.5"),
            ({"world": 2, "warmup_steps": -1}, "`warmup_steps` is -1"),
            ({"world": 2 + rank}, "rank 0 averages with .*2.*, but rank 1 with .*3"),
        ]:
            with pytest.raises(ValueError, match=message):
                tutti.ParameterAverager(**periods)

    on_ranks(2, body)


def steps_that_average(averager, count):
    weight, found = torch.zeros(1), []
    for _ in range(count):
        averager.average_parameters([weight.fill_(dist.get_rank())])
        found += [averager.step] if weight.item() == 0.5 else []
    return found


def test_a_resumed_averager_keeps_its_schedule():
    def body(_rank):
        first, second = tutti.ParameterAverager(world=4), tutti.ParameterAverager(world=4)
        assert steps_that_average(first, 9) == [4, 8]
        assert first.state_dict() == {"format": 1, "step": 9, "schedule": "tutti-averager 1 9 1 1 1 1 1 1 end"}
        second.load_state_dict({"format": 1, "step": 9})
        assert steps_that_average(second, 11) == [12, 16, 20]
        with pytest.raises(ValueError, match="no ParameterAverager's state of format 1"):
            second.load_state_dict({"format": 2, "step": 9})

    on_ranks(2, body)


@pytest.mark.parametrize(("before", "steps"), [(0, "step 8, but that of rank 1 at step 0"), (1, "step 12, but .* 4")])
def test_ranks_at_different_steps_are_an_error(before, steps):
    def body(rank):
        averager = tutti.ParameterAverager(world=4)
        steps_that_average(averager, before)
        averager.step += 8 * (rank == 0)  # as PostLocalSGDOptimizer restores it
        with pytest.raises(RuntimeError, match=f"rank 0 is at {steps}"):
            steps_that_average(averager, 4)

    on_ranks(2, body)


@pytest.mark.parametrize("resumed", [False, True])
def test_ranks_that_start_from_different_weights_are_an_error_unless_they_resume(resumed):
    def body(rank):
        weights = [torch.nn.Parameter(torch.ones(())), torch.nn.Parameter(torch.full((3,), float(rank)))]
        averager = tutti.ParameterAverager(world=4)
        averager.load_state_dict({"format": 1, "step": 3 * resumed})
        torch.optim.SGD(weights).step()
        if resumed:
            averager.average_parameters(weights)
            assert weights[1].tolist() == [0.5] * 3
        else:
            with pytest.raises(RuntimeError, match="parameter 1 starts with other values on rank 1 than on rank 0"):
                averager.average_parameters(weights)

    on_ranks(2, body)


@pytest.mark.parametrize("bad", [float("nan"), float("inf")])
def test_one_ranks_nan_is_reported_and_not_spread(bad):
    def body(rank):
        large = torch.full((4,), 30_000, dtype=torch.float16)  # finite, unlike its sum
        weight = torch.tensor([1.0, bad if rank == 1 else 2.0])
        with pytest.raises(RuntimeError, match="parameter 1 of rank 1 is not finite at step 1"):
            tutti.ParameterAverager(world=1).average_parameters([large, weight])
        assert rank == 1 or weight.tolist() == [1, 2]

    on_ranks(3, body)


def test_a_nan_in_a_buffer_is_reported_and_a_mask_is_not():
    def body(rank):
        model = torch.nn.BatchNorm1d(2)
        model.register_buffer("mask", torch.tensor([0, -torch.inf]))
        averager = tutti.ParameterAverager(model, world=1)
        averager.average_parameters(model.parameters())
        model.running_mean.fill_(0 if rank else torch.nan)
        with pytest.raises(RuntimeError, match="buffer running_mean of rank 0 is not finite at step 2"):
            averager.average_parameters(model.parameters())

    on_ranks(2, body)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.complex64])
def test_ranks_count_by_their_samples_also_after_a_resume(dtype):
    def body(rank):
        first, second = tutti.ParameterAverager(world=2), tutti.ParameterAverager(world=2)
        exact = 1 + 2**-40 if dtype == torch.float64 else 1
        weight = torch.full((2, 3), [8, 16][rank] * exact, dtype=dtype).t()
        first.average_parameters([weight], samples=[5, 0][rank])
        second.load_state_dict(first.state_dict())
        second.average_parameters([weight], samples=[1, 2][rank])
        assert weight.eq(10 * exact).all()
        with pytest.raises(ValueError, match="`samples` is -1"):
            second.average_parameters([weight], samples=-1)

    on_ranks(2, body)


def test_ranks_may_take_different_numbers_of_steps(islands):
    """Each step adds the rank's number and 1. Ranks 0 and 2 are an island, and rank 2 has no data."""

    def body(rank):
        model = torch.nn.BatchNorm1d(1, affine=False)
        averager = tutti.ParameterAverager(model, island=1, world=2)
        weight = torch.zeros(1)
        for epochs in (1, 2):
            for _ in range([2, 4, 0][rank]):
                model.num_batches_tracked += 1
                averager.average_parameters([weight.add_(rank + 1)], samples=[3, 1][rank])
            averager.finish_epoch([weight])
            # After two steps (2 * 6 + 4 * 2) / 8, and then rank 1's two alone.
            assert weight.item() == epochs * 6.5
            assert model.num_batches_tracked.item() == epochs * 4
            assert averager.step == 0

    on_ranks(3, body, **islands)


def test_a_warm_up_goes_on_over_epochs_of_uneven_lengths():
    def body(rank):
        averager = tutti.ParameterAverager(world=1, warmup_steps=4)
        assert steps_that_average(averager, [3, 1][rank]) == []
        averager.finish_epoch([torch.zeros(1)])
        assert steps_that_average(averager, 3) == [5, 6]

    on_ranks(2, body)
