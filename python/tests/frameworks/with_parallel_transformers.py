"""The second argument is tp_size or pp_size."""

import os
import sys

import torch
from common import finish, llama, tokens
from transformers import AutoModelForCausalLM
from transformers.distributed import DistributedConfig

folder = f"{sys.argv[1]}/{os.environ['RANK']}"
llama().save_pretrained(folder)
model = AutoModelForCausalLM.from_pretrained(folder, distributed_config=DistributedConfig(**{sys.argv[2]: 2}))
text = model.generate(tokens(1), max_new_tokens=12, do_sample=False, pad_token_id=0)
with torch.no_grad():
    finish([*text[0].tolist(), *model(input_ids=text).logits[0, -1, :8].tolist()])
