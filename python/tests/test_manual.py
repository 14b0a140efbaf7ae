"""The manual's Python blocks. Each runs on two ranks, with the names that `context` gives it."""

import copy
import functools
import re
import shlex

import pytest
import torch
import torch.distributed as dist

from ranks import ROOT, die, in_processes, meet, members, on_ranks, run

STARTS = "init_process_group"
# test_training.py and check_frameworks.py run these recipes, which take a whole program and many seconds.
FRAMEWORKS = re.compile(r"^(import|from) (lightning|fastai|torchft|transformers)", re.MULTILINE)


def blocks():
    """Each is padded to its place in the page, so that a traceback has the page's lines."""
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        text = page.read_text()
        for block in re.finditer(r"^```python\n(.*?)^```$", text, re.MULTILINE | re.DOTALL):
            line = text.count("\n", 0, block.start(1))
            yield pytest.param(page, "\n" * line + block[1], id=f"{page.name}:{line}")


def context(last_layer=None):
    network = torch.nn.Sequential(torch.nn.Linear(4, 2), last_layer or torch.nn.BatchNorm1d(2))
    return {
        "torch": torch,
        "DistributedDataParallel": torch.nn.parallel.DistributedDataParallel,
        "network": network,
        "optimizer": torch.optim.SGD(network.parameters(), lr=0.1),
        "batches": torch.randn(40, 6, 4),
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
        if dist.is_initialized():
            dist.barrier()
            dist.destroy_process_group()

    in_processes(2, body)


def first_steps(kind):
    page = (ROOT / "docs/getting-started.md").read_text()
    return re.findall(rf"^```{kind}\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)


def masked(output):
    """Without the host, the pid and the rank that reports, since torchrun may end any rank before it has printed."""
    return re.sub(r"\(\S+, pid \d+\)|(?<=\[rank)\d+|(?<=tutti: rank )\d+| +", " ", output)


def test_the_first_cpp_program_is_the_example_whose_output_is_shown():
    assert first_steps("cpp") == [(ROOT / "examples/hello.cpp").read_text()]


@pytest.mark.parametrize("sample", first_steps("console pytorch"), ids=["right", "wrong"])
def test_the_first_script_prints_what_is_shown(sample, tmp_path):
    (script,) = first_steps("python")
    (tmp_path / "hello.py").write_text(script)
    lines = sample.splitlines(keepends=True)
    commands = "".join(line[2:] for line in lines if line.startswith("$ "))
    shown = [line for line in lines if not line.startswith("$ ")]
    # The variables give torchrun a free port on loopback.
    printed = run(f"cd {shlex.quote(str(tmp_path))}\n{commands}", PET_STANDALONE="1", PET_LOCAL_ADDR="127.0.0.1").stdout
    pattern = "".join(r"(.*\n)*" if line == "...\n" else re.escape(masked(line)) for line in shown)
    assert re.fullmatch(pattern, masked(printed)), printed


def recipe_with(words):
    (recipe,) = [each.values[1] for each in blocks() if words in each.values[1]]
    return recipe


@pytest.mark.parametrize(("words", "batches"), [("average_over_world(", [40, 40]), ("finish_epoch(", [7, 40])])
def test_a_recipe_for_local_sgd_ends_with_equal_replicas(monkeypatch, words, batches):
    """Each rank stands for a host, with weights and data of its own."""
    recipe = recipe_with(words)
    monkeypatch.setattr("tutti.host_group", lambda: dist.new_subgroups(1)[0])

    def body(rank):
        torch.manual_seed(rank)
        names = context()
        exec(recipe, {**names, "batches": names["batches"][: batches[rank]]})
        replicas = [None, None]
        dist.all_gather_object(replicas, names["network"].state_dict())
        torch.testing.assert_close(replicas[0], replicas[1], rtol=0, atol=0)
        assert replicas[0]["1.running_mean"].abs().sum() > 0

    on_ranks(2, body)


def test_the_recipe_for_local_sgd_inside_one_host_equals_one_process():
    recipe = recipe_with("average_over_world(")
    names = context(torch.nn.Tanh())  # normalising by batch is not the same over parts of one
    alone = copy.deepcopy({name: names[name] for name in ["network", "optimizer", "batches"]})
    for batch in alone["batches"]:
        alone["optimizer"].zero_grad()
        alone["network"](batch).mean().backward()
        alone["optimizer"].step()

    def body(rank):
        exec(recipe, {**names, "batches": names["batches"].chunk(2, dim=1)[rank]})
        torch.testing.assert_close(names["network"].state_dict(), alone["network"].state_dict())

    on_ranks(2, body)


def test_the_recipe_for_going_on_leaves_a_world_of_the_survivors():
    def body(rank):
        meet()
        if rank == 1:
            die()
        exec(recipe_with("shrink_group("), {"torch": torch})
        assert members(dist.group.WORLD) == [0, 1]

    on_ranks(3, body, killed=[1])
