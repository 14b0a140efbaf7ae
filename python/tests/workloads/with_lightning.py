import os
import sys

import lightning
import torch
from lightning.pytorch.strategies import DDPStrategy
from task import Network, finish, loss_of, report, samples


class Learner(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = Network()

    def training_step(self, batch):
        loss = loss_of(self.network, batch)
        self.log("loss", loss, on_epoch=True, sync_dist=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.05)


lightning.seed_everything(0)
model = Learner()
trainer = lightning.Trainer(
    strategy=DDPStrategy(process_group_backend=sys.argv[1]),
    accelerator="cpu",
    devices=int(os.environ["LOCAL_WORLD_SIZE"]),
    num_nodes=int(os.environ["GROUP_WORLD_SIZE"]),
    max_epochs=2,
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
)
trainer.fit(model, torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*samples(0, 1000)), 16))
report("lightning", model.network)
finish()
