import sys

from common import finish, llama, tokens
from transformers import Trainer, TrainingArguments

arguments = TrainingArguments(
    sys.argv[1],
    use_cpu=True,
    ddp_backend="gloo",
    max_steps=12,
    save_steps=12,
    per_device_train_batch_size=2,
    gradient_accumulation_steps=2,
    learning_rate=1e-3,
    report_to=[],
    disable_tqdm=True,
)
rows = [{"input_ids": each, "labels": each} for each in tokens(101)]
trainer = Trainer(llama(), arguments, train_dataset=rows, eval_dataset=rows[:13])
finish([trainer.train().training_loss, trainer.evaluate()["eval_loss"]])
