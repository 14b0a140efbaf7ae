"""A process group for torchft, which this package does not install."""

import torch.distributed as dist
from torch._C._distributed_c10d import Store
from torchft.process_group import ProcessGroupWrapper

from tutti._backend import group_from_store


class ProcessGroupTutti(ProcessGroupWrapper):  # type: ignore[misc]
    """Give it to `torchft.Manager` in place of `torchft.ProcessGroupGloo`."""

    def _create_pg(self, store: Store, rank: int, world_size: int) -> dist.ProcessGroup:
        return group_from_store(store, rank, world_size, self._timeout)

    def getBackendName(self) -> str:
        return "torchft-tutti"
