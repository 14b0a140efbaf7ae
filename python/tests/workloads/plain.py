"""Each of PyTorch's own ways to train, on the backend that the argument names. Nothing here imports tutti."""

import sys

import torch
import torch.distributed as dist
from task import finish, report
from ways import WAYS

dist.init_process_group(sys.argv[1])
for way in WAYS:
    report(way.__name__, way(torch.device("cpu")))
finish()
