"""Runs a test's body on several processes.

A failure is final for its group, and any call that another rank still has under way may raise it: a barrier too, and
start-up. So a test orders its ranks with `meet`, `announce` and `wait_until`, which do not use the group.
"""

import contextlib
import itertools
import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
import types
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import _tutti_plugin

ROOT = Path(__file__).parents[2]
TIME_LIMIT = 60

_here = types.SimpleNamespace()  # filled in by each forked rank


def in_processes(count, body, *, killed=(), ended=(), **variables):
    """Requires `body(rank, folder)` to return, but those in `killed` to die by SIGKILL, and `ended` to exit with 1."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sys.stdout.flush()
        children = [_fork(rank, count, body, folder, variables) for rank in range(count)]
        endings = [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children]
        reports = [f"{path.name}: {path.read_text()}" for path in sorted(folder.glob("rank *"))]
    if reports or endings != [-signal.SIGKILL if rank in killed else int(rank in ended) for rank in range(count)]:
        pytest.fail("\n".join([f"the ranks ended with {endings}", *reports]), pytrace=False)


def on_ranks(count, body, *, backend="tutti", timeout=30.0, **settings):
    """The same, for `body(rank)` inside a process group."""

    def in_group(rank, folder):
        with joined(rank, count, folder, backend, timeout):
            body(rank)

    in_processes(count, in_group, **settings)


@contextlib.contextmanager
def joined(*arguments):
    """After an exception the group is left as it is, since the other ranks may never come to its end."""
    join(*arguments)
    yield
    if dist.is_initialized():
        dist.destroy_process_group()


def join(rank, size, folder, backend="tutti", timeout=30.0, **more):
    store = dist.FileStore(str(folder / "store"), -1)
    dist.init_process_group(
        backend, store=store, rank=rank, world_size=size, timeout=timedelta(seconds=timeout), **more
    )


def members(group):
    everyone = torch.zeros(group.size(), dtype=torch.int64)
    dist.all_gather_single(everyone, torch.tensor([dist.get_rank()]), group)
    return everyone.tolist()


def sockets():
    return sum(str(each.resolve()).count("socket:") for each in Path("/proc/self/fd").iterdir())


def set_timeout(seconds):
    """For later calls. A short timeout that is given to `join` has to cover start-up too."""
    dist.group.WORLD.set_timeout(timedelta(seconds=seconds))


def since(release, *values):
    """A case that uses what PyTorch itself offers a third party's backend only from that release on."""
    older = pytest.mark.skipif(torch.__version__ < release, reason=f"it takes PyTorch {release}")
    return pytest.param(*values, marks=older)


def announce(event):
    (_here.folder / f"event {event}").touch()


def wait_until(event):
    eventually((_here.folder / f"event {event}").exists)


def meet():
    """Returns once every process has come here, and so has returned from all its earlier calls."""
    number = next(_here.meetings)
    announce(f"{_here.rank} is at meeting {number}")
    for rank in range(_here.count):
        wait_until(f"{rank} is at meeting {number}")


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def fails(pattern):
    return pytest.raises(dist.DistBackendError, match=pattern)


def run(command, limit=240, **variables):
    """A bash command, with this Python's programs on the PATH."""
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", **variables}
    timed = ["timeout", "--kill-after=5", str(limit), "bash", "-c", command]
    return subprocess.run(timed, env=environment, cwd=ROOT, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


def eventually(holds, limit=25.0):
    deadline = time.monotonic() + limit
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def _fork(rank, count, body, folder, variables):
    if child := os.fork():
        return child
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.alarm(TIME_LIMIT)
        os.environ.update(variables)
        if "TUTTI_REPLACE" in variables:  # it counts at the import of torch, which was before the fork
            _tutti_plugin._register.cache_clear()
            _tutti_plugin.register()
        vars(_here).update(rank=rank, count=count, folder=folder, meetings=itertools.count())
        body(rank, folder)
    except BaseException:
        (folder / f"rank {rank}").write_text(traceback.format_exc())
        os.write(2, f"rank {rank} FAILED: {traceback.format_exc()}".encode())  # the others may wait long for it
    finally:
        os._exit(0)
