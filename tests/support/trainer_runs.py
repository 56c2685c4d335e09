"""Tiny training runs that record their batches. tests/services runs the same ones on two processes."""

from pathlib import Path

import lightning
import numpy as np
import sheaf
import sheaf.lightning
import sheaf.transformers
import torch
import transformers

WORDS = 128
SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def documents(count, seed=0):
    """Each starts with its own number, so that a batch shows its rows."""
    rng = np.random.default_rng(seed)
    return {"input_ids": [[row, *rng.integers(WORDS, size=rng.integers(1, 14))] for row in range(count)]}


def tiny_llama(**options):
    torch.manual_seed(0)
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=WORDS, **SIZES, **options))


def even_loader():
    return sheaf.transformers.Loader(documents(40), 4, shuffle=True, causal=True)


def uneven_loader(rows=24, seed=3):
    """A token budget over rows drawn afresh, so that epochs differ in length."""
    data, budget = sheaf.mix([documents(WORDS)], [1], rows), {"bucket": "input_ids", "max_tokens": 30}
    return sheaf.transformers.Loader(data, causal=True, shuffle=True, seed=seed, **budget)


def flat(lists):
    return [item for items in lists for item in items]


def rows_of(batch):
    return batch["input_ids"][:, 0].tolist()


def epochs_of(loader, count):
    return [[rows_of(batch) for batch in loader.epoch(epoch)] for epoch in range(count)]


def assert_same_weights(model, other):
    torch.testing.assert_close(model.state_dict(), other.state_dict(), rtol=0, atol=0)


class RecordingTrainer(sheaf.transformers.Trainer):
    def __init__(self, folder, train, valid=None, compute_metrics=None, **arguments):
        quiet = {"report_to": [], "disable_tqdm": True, "logging_strategy": "no", "use_cpu": True}
        arguments = transformers.TrainingArguments(folder, learning_rate=0.01, **quiet, **arguments)
        model = tiny_llama(attention_dropout=0.1)
        super().__init__(model, arguments, train_dataset=train, eval_dataset=valid, compute_metrics=compute_metrics)
        self.seen = []

    def training_step(self, model, inputs, *rest):
        self.seen.append(rows_of(inputs))
        return super().training_step(model, inputs, *rest)


def check_trainer_resumes(folder, make_loader, every):
    """Three epochs with accumulation and evaluation, then again from every `every`-th checkpoint."""
    arguments = {"num_train_epochs": 3, "gradient_accumulation_steps": 3, "eval_strategy": "steps", "eval_steps": 4}
    valid = sheaf.transformers.Loader(documents(7, seed=1), 3, causal=True)
    whole = RecordingTrainer(folder, make_loader(), valid, save_steps=1, **arguments)
    whole.train()
    whole.accelerator.wait_for_everyone()
    epochs = epochs_of(make_loader(), 3)
    assert whole.seen == flat(epochs) and epochs[0] != epochs[1]
    steps = [epoch[at : at + 3] for epoch in epochs for at in range(0, len(epoch), 3)]
    assert whole.state.global_step == whole.state.max_steps == len(steps)

    for step in range(1, len(steps), every):
        resumed = RecordingTrainer(folder, make_loader(), valid, save_strategy="no", **arguments)
        resumed.train(f"{folder}/checkpoint-{step}")
        assert resumed.seen == flat(steps[step:]), step
        assert_same_weights(resumed.model, whole.model)
    return epochs


class RecordingModule(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.words, self.seen, self.validated = torch.nn.Embedding(WORDS, 2), [], []

    def training_step(self, batch):
        self.seen.append((self.current_epoch, rows_of(batch)))
        return (self.words(batch["input_ids"]).sum(1) - 1).square().mean()

    def validation_step(self, batch):
        self.validated.append(rows_of(batch))

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.01)
        assert self.trainer.estimated_stepping_batches > 0
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]


class SaveEverywhere(lightning.Callback):
    """Saves from every hook that people save from."""

    def __init__(self, folder):
        self.folder, self.saved = Path(folder), []

    def save(self, trainer, module, *_):
        if not trainer.sanity_checking:
            self.saved.append((self.folder / f"{len(self.saved)}.ckpt", len(module.seen)))
            trainer.save_checkpoint(self.saved[-1][0])

    on_train_epoch_start = on_train_batch_end = on_validation_end = on_train_epoch_end = save


def fit(train, checkpoint=None, callbacks=(), **options):
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    trainer = lightning.Trainer(accelerator="cpu", callbacks=list(callbacks), **quiet, **{"max_epochs": 3} | options)
    module, valid = RecordingModule(), sheaf.torch.Loader(documents(7, seed=1), 2)
    trainer.fit(module, datamodule=sheaf.lightning.DataModule(train, valid), ckpt_path=checkpoint)
    return trainer, module


def check_lightning_resumes(folder, make_loader, every, **options):
    """Three epochs, then again from every `every`-th checkpoint."""
    saver = SaveEverywhere(folder)
    _, whole = fit(make_loader(), callbacks=[saver], **options)
    epochs, limit = epochs_of(make_loader(), 3), options.get("limit_train_batches")
    assert whole.seen == [(number, rows) for number, epoch in enumerate(epochs) for rows in epoch[:limit]]

    for checkpoint, seen in saver.saved[::every]:
        _, resumed = fit(make_loader(), checkpoint, **options)
        replayed = len(resumed.seen) - len(whole.seen[seen:])
        assert 0 <= replayed < options.get("accumulate_grad_batches", 1), checkpoint
        assert resumed.seen == whole.seen[seen - replayed :], checkpoint
        assert_same_weights(resumed, whole)
    return epochs
