"""The manual's Python blocks. Each runs on two ranks, with the names that `context` gives it."""

import functools
import re

import pytest
import torch
import torch.distributed as dist

from ranks import ROOT, in_processes

STARTS = "init_process_group"
# test_training.py runs these recipes, which take a whole program and many seconds.
FRAMEWORKS = re.compile(r"^import (lightning|fastai)", re.MULTILINE)


def blocks():
    """Each is padded to its place in the page, so that a traceback has the page's lines."""
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        text = page.read_text()
        for block in re.finditer(r"^```python\n(.*?)^```$", text, re.MULTILINE | re.DOTALL):
            line = text.count("\n", 0, block.start(1))
            yield pytest.param(page, "\n" * line + block[1], id=f"{page.name}:{line}")


def context():
    network = torch.nn.Linear(4, 2)
    return {
        "torch": torch,
        "DistributedDataParallel": torch.nn.parallel.DistributedDataParallel,
        "network": network,
        "optimizer": torch.optim.SGD(network.parameters(), lr=0.1),
        "batches": torch.randn(40, 3, 4),
    }


@pytest.mark.parametrize(("page", "source"), list(blocks()))
def test_the_manuals_code_runs(page, source):
    code = compile(source, page, "exec")
    if FRAMEWORKS.search(source):
        return
    names = context()  # before the fork, since the first optimizer takes seconds to import

    def body(rank, folder):
        # In place of the variables that torchrun would set.
        dist.init_process_group = functools.partial(
            dist.init_process_group, init_method=f"file://{folder}/store", rank=rank, world_size=2
        )
        if STARTS not in source:
            dist.init_process_group("tutti")
        exec(code, names)
        dist.barrier()
        dist.destroy_process_group()

    in_processes(2, body)
