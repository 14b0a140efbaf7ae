"""PyTorch's own ways to train, with the model on a GPU."""

import pytest
import torch
import torch._dynamo  # the first optimizer imports it, which would take each rank seconds
from task import Network, held_out_loss
from ways import WAYS

from gpus import DOUBLED, on_gpus
from ranks import meet

pytestmark = pytest.mark.usefixtures("needs_gpu")


@pytest.mark.parametrize("way", WAYS, ids=lambda way: way.__name__)
def test_training_reaches_the_loss_of_pytorchs_own_backend(way, tmp_path):
    """That is NCCL's. It cannot use the doubles, so beside those it is Gloo's, on the CPU."""

    def losses_on(backend):
        def body(rank, gpu):
            model = way(torch.device("cpu") if backend == "gloo" else gpu)
            (tmp_path / f"{backend} {rank}").write_text(repr(held_out_loss(model)))
            meet()  # Gloo may fail a call that is under way when another rank leaves

        on_gpus(2, body, backend=backend)
        return [float((tmp_path / f"{backend} {rank}").read_text()) for rank in range(2)]

    losses = losses_on("tutti")
    assert max(losses) < held_out_loss(Network()) / 10
    expected = losses_on("gloo" if DOUBLED else "nccl")
    print(f"\nloss of {way.__name__}: {losses[0]} on tutti, and {expected[0]} on PyTorch's own backend")
    assert losses == pytest.approx(expected, rel=1e-4)
