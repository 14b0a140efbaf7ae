"""The model that the programs share, and how they report. None of them knows of tutti."""

import json
import os

import torch
import torch.distributed as dist
from transformers import LlamaConfig, LlamaForCausalLM


def llama():
    torch.manual_seed(0)
    sizes = {"vocab_size": 256, "hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 4}
    return LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=4, eos_token_id=None))


def tokens(rows, seed=0):
    return torch.randint(64, (rows, 16), generator=torch.Generator().manual_seed(seed))


def finish(results):
    """With the backends of all the groups that the framework has made."""
    groups = [each for each in dist.distributed_c10d._world.pg_map if isinstance(each, dist.ProcessGroup)]
    backends = sorted({each._get_backend(torch.device("cpu")).name() for each in groups})
    line = {"rank": dist.get_rank(), "backends": backends, "results": results}
    os.write(1, f"\nreport {json.dumps(line)}\n".encode())
    dist.barrier()
    os._exit(0)  # Gloo's threads now and then abort an interpreter that is ending
