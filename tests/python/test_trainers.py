"""transformers' Trainer, Lightning and Keras, run for real on one process."""

import itertools
import os
import pickle
import shutil
from pathlib import Path

import lightning
import numpy as np
import pytest
import sheaf
import torch
import transformers
from torch.utils.data import DataLoader
from trainer_runs import (
    RecordingModule,
    RecordingTrainer,
    assert_same_weights,
    check_lightning_resumes,
    check_trainer_resumes,
    documents,
    epochs_of,
    fit,
    flat,
    tiny_llama,
    uneven_loader,
)

KEPT = Path(__file__).parents[1] / "kept"
Loader = sheaf.transformers.Loader


def summed_loss(model, batches):
    with torch.no_grad():
        return sum(model(**batch).loss.item() * (batch["labels"][:, 1:] != -100).sum().item() for batch in batches)


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize(
    "options",
    [
        {"pack": sheaf.Pack(32)},
        {"pad": sheaf.Pad(multiple_of=8)},
        {"pad": sheaf.Pad(side="left", fill=5)},
        {"tail": "pad"},
    ],
    ids=["packed", "padded", "left", "filled"],
)
def test_the_loss_is_that_of_the_rows_apart(attention, options):
    model, rows = tiny_llama(attn_implementation=attention, initializer_range=0.5), documents(19)
    apart = [{"input_ids": torch.tensor([ids]), "labels": torch.tensor([ids])} for ids in rows["input_ids"]]
    loader = Loader(rows, 4, causal=True, **options)
    assert summed_loss(model, loader) == pytest.approx(summed_loss(model, apart), rel=1e-5)


def test_a_batch_holds_only_what_a_model_takes():
    ids = [np.array(row, np.uint16) for row in ([1, 2, 3], [4])]
    rows = {"id": [7, 8], "text": ["a", "b"], "input_ids": ids, "labels": ids}
    (batch,) = Loader(rows, 2, pad={"input_ids": sheaf.Pad(max_length=2, fill=9)})
    assert {key: value.tolist() for key, value in batch.items()} == {
        "input_ids": [[1, 2], [4, 9]],
        "labels": [[1, 2], [4, -100]],
        "attention_mask": [[1, 1], [1, 0]],
    }
    assert {value.dtype for value in batch.values()} == {torch.int64}

    (packed,) = pickle.loads(pickle.dumps(Loader(rows, 1, pack=sheaf.Pack(5), keep=["id"])))
    assert set(packed) == {"input_ids", "labels", "position_ids", "use_cache", "id"}
    assert packed["labels"].tolist() == [[-100, 2, 3, -100, -100]]

    (classes,) = Loader({"input_ids": ids, "label": np.int8([0, 1])}, 2, transform=lambda batch, rng: batch["labels"])
    assert (classes.tolist(), classes.dtype) == ([0, 1], torch.int64)
    with pytest.raises(ValueError, match="expected a column input_ids, found text"):
        Loader({"text": ["a"]}, 1)


def test_the_trainer_gives_each_epoch_whole_and_resumes_from_any_checkpoint(tmp_path):
    epochs = check_trainer_resumes(tmp_path, uneven_loader, every=1)
    assert len({len(epoch) for epoch in epochs}) > 1

    other = RecordingTrainer(tmp_path, uneven_loader(seed=2), save_strategy="no")
    with pytest.raises(ValueError, match="differs in seed"):
        other.train(f"{tmp_path}/checkpoint-1")


def test_the_trainer_stops_at_max_steps_in_a_later_epoch(tmp_path):
    train = uneven_loader()
    trainer = RecordingTrainer(tmp_path, train, train, max_steps=20, eval_strategy="steps", eval_steps=7)
    trainer.train()
    assert trainer.seen == flat(epochs_of(uneven_loader(), 3))[:20]


def test_the_trainer_evaluates_each_row_once(tmp_path):
    rows = documents(7)
    trainer = RecordingTrainer(tmp_path, None, compute_metrics=lambda found: {"rows": len(found.label_ids)})
    plain, filled = (trainer.evaluate(Loader(rows, 3, causal=True, tail=tail)) for tail in ("keep", "pad"))
    assert plain["eval_rows"] == filled["eval_rows"] == 7
    assert plain["eval_loss"] == pytest.approx(filled["eval_loss"])
    assert trainer.predict(Loader(rows, 3, causal=True)).label_ids[:, 0].tolist() == list(range(7))


@pytest.mark.parametrize(
    ("options", "every"),
    [
        ({}, 1),
        ({"accumulate_grad_batches": 3, "val_check_interval": 2, "limit_train_batches": 5, "limit_val_batches": 2}, 1),
        ({"max_steps": 1000, "val_check_interval": 0.5}, 3),
    ],
    ids=["plain", "limits", "by steps"],
)
def test_lightning_gives_each_epoch_whole_and_resumes_from_any_checkpoint(tmp_path, options, every):
    epochs = check_lightning_resumes(tmp_path, uneven_loader, every, **options)
    assert len(epochs[0]) < len(epochs[1]) > len(epochs[2])


@pytest.mark.parametrize("steps", [4, 10, 13])
def test_lightning_goes_on_after_a_run_that_stopped_early(tmp_path, steps):
    def loader():
        return sheaf.Loader(documents(40), 4, shuffle=True)

    _, whole = fit(loader())
    trainer, first = fit(loader(), max_steps=steps)
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    _, second = fit(loader(), tmp_path / "last.ckpt")
    assert first.seen + second.seen == whole.seen
    assert_same_weights(second, whole)
    sanity_check, each_epoch = [[0, 1], [2, 3]], [[0, 1], [2, 3], [4, 5], [6]]
    assert whole.validated == sanity_check + 3 * each_epoch


def test_a_bare_loader_warns_under_either_trainer(tmp_path):
    arguments = transformers.TrainingArguments(tmp_path, report_to=[], use_cpu=True)
    with pytest.warns(sheaf.SheafWarning, match=r"sheaf\.transformers\.Trainer"):
        transformers.Trainer(tiny_llama(), arguments, train_dataset=uneven_loader())

    for bare in (uneven_loader(), DataLoader(uneven_loader(), batch_size=None)):
        trainer = lightning.Trainer(max_steps=1, logger=False, enable_checkpointing=False, accelerator="cpu")
        with pytest.warns(sheaf.SheafWarning, match=r"sheaf\.lightning\.DataModule"):
            trainer.fit(RecordingModule(), bare)


def test_lightning_needs_no_validation_loader():
    trainer, module = lightning.Trainer(max_epochs=1, logger=False, enable_checkpointing=False), RecordingModule()
    trainer.fit(module, datamodule=sheaf.lightning.DataModule(uneven_loader()))
    assert [rows for _, rows in module.seen] == epochs_of(uneven_loader(), 1)[0]


def test_keras_fits_by_the_documented_line():
    os.environ.setdefault("KERAS_BACKEND", "torch")
    import keras

    seen = []

    class Model(keras.Sequential):
        def train_step(self, data):
            seen.append(data[1].tolist())
            return super().train_step(data)

    rows = {"x": np.ones((10, 2), np.float32), "y": np.arange(10, dtype=np.float32)}
    loader = sheaf.Loader(rows, 4, shuffle=True)
    model = Model([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    batches = ((batch["x"], batch["y"]) for epoch in itertools.count() for batch in loader.epoch(epoch))
    model.fit(batches, steps_per_epoch=len(loader), epochs=3, shuffle=False, verbose=0)
    assert seen == [batch["y"].tolist() for epoch in range(3) for batch in loader.epoch(epoch)]


def few_words(batch):
    return dict.fromkeys(["input_ids", "labels"], batch["input_ids"][:, :3].long() % 100)


def test_a_place_saved_by_the_first_format_still_resumes(tmp_path):
    def loader():
        return sheaf.Loader(
            KEPT.parents[1] / "data/reviews.parquet", 100, shuffle=True, to="torch", transform=few_words
        )

    RecordingTrainer(tmp_path, loader(), max_steps=13).train()
    shutil.copy(KEPT / "trainer-place-v1.json", tmp_path / "checkpoint-13/sheaf_state.json")
    resumed = RecordingTrainer(tmp_path, loader(), num_train_epochs=2, save_strategy="no")
    resumed.train(f"{tmp_path}/checkpoint-13")
    assert resumed.seen == epochs_of(loader(), 2)[1][3:]


def test_a_decoder_that_classifies_is_padded_with_its_own_id(tmp_path):
    config = transformers.GPT2Config(vocab_size=128, n_embd=16, n_layer=1, n_head=2, pad_token_id=127, use_cache=False)
    arguments = transformers.TrainingArguments(tmp_path, report_to=[], disable_tqdm=True, use_cpu=True)
    trainer = sheaf.transformers.Trainer(transformers.GPT2ForSequenceClassification(config), arguments)
    rows = {"input_ids": [[5], [6, 7, 8, 9]], "label": [0, 1]}
    alone, padded = (trainer.predict(sheaf.transformers.Loader(rows, size)).predictions for size in (1, 2))
    np.testing.assert_allclose(padded, alone, atol=1e-5)
