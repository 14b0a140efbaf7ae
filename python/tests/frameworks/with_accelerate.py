import torch
from accelerate import Accelerator
from common import finish, llama, tokens

accelerator = Accelerator(cpu=True)
model = llama()
loader = torch.utils.data.DataLoader(tokens(48), batch_size=2)
model, optimizer, loader = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), 1e-3), loader)
for batch in loader:
    optimizer.zero_grad()
    loss = model(input_ids=batch, labels=batch).loss
    accelerator.backward(loss)
    accelerator.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
finish(accelerator.gather(loss.detach()[None]).tolist())
