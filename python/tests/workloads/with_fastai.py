import sys

import torch
import torch.distributed as dist
from fastai.basics import SGD, DataLoaders, Learner, MSELossFlat, set_seed
from fastai.distributed import DistributedDL
from task import Network, finish, report, samples

dist.init_process_group(sys.argv[1])


def broadcast_on_cpu(_loader, indices, root):
    """fastai's own puts them on a GPU."""
    tensor = torch.tensor(indices)
    dist.broadcast(tensor, root)
    return tensor.tolist()


DistributedDL._broadcast = broadcast_on_cpu

set_seed(0)
sets = [list(zip(*samples(seed, count), strict=True)) for seed, count in [(0, 1000), (1, 100)]]
learn = Learner(DataLoaders.from_dsets(*sets, bs=16, num_workers=0), Network(), MSELossFlat(), SGD)
with learn.distrib_ctx(sync_bn=False, cpu=True):
    learn.fit(2, 0.05)
report("fastai", learn.model)
finish()
