"""Three replicas train. One is killed, and a fourth joins and heals. The argument is the module of their group."""

import importlib
import json
import os
import signal
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist
import torchft
from torchft.coordination import LighthouseServer

LIMIT = timedelta(seconds=10)
KILLED = 2


def replica(number, lighthouse):
    module, _, name = sys.argv[1].rpartition(".")
    group = getattr(importlib.import_module(module), name)(timeout=LIMIT)
    store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    torch.manual_seed(number)
    model = torch.nn.Linear(64, 64)
    place = {"rank": 0, "world_size": 1, "store_addr": "127.0.0.1", "store_port": store.port}
    manager = torchft.Manager(
        group, model.load_state_dict, model.state_dict, 2, timeout=LIMIT, lighthouse_addr=lighthouse, **place
    )
    optimizer = torchft.Optimizer(manager, torch.optim.SGD(model.parameters(), 0.01))
    sizes = []
    while manager.current_step() < 200:
        optimizer.zero_grad()
        model(torch.randn(4, 64)).square().mean().backward()
        if number == KILLED and manager.current_step() >= 20:
            manager.wait_quorum()
            os.kill(os.getpid(), signal.SIGKILL)
        for work in [manager.allreduce(each.grad) for each in model.parameters()]:
            work.wait()
        optimizer.step()
        if sizes[-1:] != [manager.num_participants()]:
            sizes.append(manager.num_participants())
        time.sleep(0.1)
    backend = group.parent._get_backend(torch.device("cpu")).name()
    line = {"replica": number, "backend": backend, "sizes": sizes, "weights": model.weight.sum().item()}
    os.write(1, f"\nreport {json.dumps(line)}\n".encode())
    time.sleep(1)
    manager.shutdown(wait=False)


if __name__ == "__main__":
    server = LighthouseServer("127.0.0.1:0", 2, join_timeout_ms=1000, heartbeat_timeout_ms=1000)
    address = f"http://127.0.0.1:{server.address().rpartition(':')[2]}"
    spawn = torch.multiprocessing.get_context("spawn")
    replicas = [spawn.Process(target=replica, args=(number, address)) for number in range(4)]
    for each in replicas[:3]:
        each.start()
    replicas[KILLED].join()
    replicas[3].start()
    for each in replicas:
        each.join()
    server.shutdown()
    sys.exit([each.exitcode for each in replicas] != [0, 0, -signal.SIGKILL, 0])
