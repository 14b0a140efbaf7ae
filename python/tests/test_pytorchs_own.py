"""The distributed tests that ship inside PyTorch, on four ranks, or on eight where one asks for that.

Their decorators pick the cases by the backend's name when the module is imported. So it is imported as for Gloo, and
then pointed at the backend under test, or left so under TUTTI_REPLACE.
Ranks are forked, since to import it again would take most of the time.
"""

import inspect
import multiprocessing
import os
import re
import tempfile
from pathlib import Path
from unittest import mock

import pytest

from ranks import ROOT

VARIABLES = {"BACKEND": "gloo", "WORLD_SIZE": "4", "TEMP_DIR": tempfile.gettempdir(), "CUDA_VISIBLE_DEVICES": ""}

with mock.patch.dict(os.environ, VARIABLES):
    from torch.testing._internal import common_distributed

    # These cases get their eight ranks below, but PyTorch 2.16 would decide to skip them at the import.
    with mock.patch.object(common_distributed, "skip_if_small_worldsize", lambda test: test):
        from torch.testing._internal.distributed import distributed_test as shipped

LISTED_IN_THE_MANUAL = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/pytorch.md").read_text()))


class AlsoGloo(str):
    """For the cases that look at the name again as they run."""

    __hash__ = str.__hash__

    def __eq__(self, other):
        return other in (str(self), "gloo")


@pytest.fixture(autouse=True)
def backend_under_test(request, monkeypatch):
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)
    backend = request.config.getoption("backend")
    monkeypatch.setattr(shipped, "BACKEND", AlsoGloo(backend))
    if "@skip_if_small_worldsize" in inspect.getsource(request.function):
        monkeypatch.setenv("WORLD_SIZE", "8")
    for backends in common_distributed.DistTestCases.backend_feature.values():
        if "gloo" in backends:
            backends.add(backend)
    for name in ["PROFILING_SUPPORTED_BACKENDS", "SEND_RECV_PROFILING_SUPPORTED_BACKENDS"]:
        monkeypatch.setattr(shipped, name, [backend])
    is_replaced = bool(os.environ.get("TUTTI_REPLACE")) and request.node.name != "test_ddp_logging_data_cpu"
    if (backend == "tutti" or is_replaced) and request.node.name in LISTED_IN_THE_MANUAL:
        request.applymarker(pytest.mark.xfail(strict=True, reason="see docs/pytorch.md"))


class TestShipped(shipped.TestDistBackend, shipped.DistributedTest._DistTestBase):
    def setUp(self):
        super().setUp()
        self.addCleanup(Path(self.file_name).unlink, missing_ok=True)  # the store, which PyTorch leaves behind
        self._start_processes(multiprocessing.get_context("fork").Process)
