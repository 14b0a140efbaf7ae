import sys

import deepspeed
import torch
from common import finish, llama, tokens

deepspeed.init_distributed()
losses = []
for stage in (1, 2, 3):
    model = llama()
    zero = {"stage": stage, "reduce_bucket_size": 200_000, "stage3_param_persistence_threshold": 0}
    config = {"train_micro_batch_size_per_gpu": 2, "gradient_clipping": 1.0, "zero_optimization": zero}
    engine = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters(), 1e-3), config=config)[0]
    for step in range(8):
        batch = tokens(2, seed=2 * step + engine.global_rank)
        loss = engine(input_ids=batch, labels=batch, use_cache=False).loss
        engine.backward(loss)
        engine.step()
        if step == 4:
            engine.save_checkpoint(f"{sys.argv[1]}/{stage}")
            engine.load_checkpoint(f"{sys.argv[1]}/{stage}")
    losses.append(loss.item())
finish(losses)
