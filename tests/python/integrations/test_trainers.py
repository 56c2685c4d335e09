"""transformers' Trainer, Lightning and Keras, run for real on one process."""

import itertools
import os
import pickle
import shutil

import lightning
import numpy as np
import pytest
import sheaf
import torch
import transformers
from paths import KEPT
from torch.utils.data import DataLoader
from trainer_runs import (
    SIZES,
    RecordingModule,
    RecordingTrainer,
    assert_same_weights,
    check_lightning_resumes,
    check_trainer_resumes,
    documents,
    epochs_of,
    even_loader,
    fit,
    flat,
    tiny_llama,
    uneven_loader,
)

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


def test_a_bare_loader_is_rejected_under_either_trainer(tmp_path):
    arguments = transformers.TrainingArguments(tmp_path, report_to=[], use_cpu=True)
    with pytest.raises(sheaf.SheafError, match=r"sheaf\.transformers\.Trainer"):
        transformers.Trainer(tiny_llama(), arguments, train_dataset=uneven_loader())

    for bare in (uneven_loader(), DataLoader(uneven_loader(), batch_size=None)):
        trainer = lightning.Trainer(max_steps=1, logger=False, enable_checkpointing=False, accelerator="cpu")
        with pytest.raises(sheaf.SheafError, match=r"sheaf\.lightning\.DataModule"):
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


def trainer_of(model, folder, train=None, collator=None, compute_metrics=None, **settings):
    quiet = {"report_to": [], "disable_tqdm": True, "use_cpu": True, "save_strategy": "no"}
    arguments = transformers.TrainingArguments(folder, **quiet | settings)
    return sheaf.transformers.Trainer(model, arguments, collator, train, compute_metrics=compute_metrics)


HYBRID = {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"], "head_dim": 32}
HYBRID |= {f"linear_{name}": 2 for name in ("num_key_heads", "num_value_heads", "key_head_dim", "value_head_dim")}
FAMILIES = {"gpt2": {}, "mixtral": {}, "bloom": {}, "mamba": {}, "opt": {}, "bert": {}, "qwen3_5_text": HYBRID}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_pack_is_rejected_just_where_its_rows_would_see_each_other(tmp_path, family):
    def model_of(spread):
        torch.manual_seed(0)
        sizes = SIZES | {"vocab_size": 32, "num_key_value_heads": 2, "initializer_range": spread} | FAMILIES[family]
        return transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(family, **sizes)).eval()

    model, loader = (
        model_of(0.5),
        Loader({"input_ids": [[3, 4, 5, 6], [11, 12, 13]]}, 2, causal=True, pack=sheaf.Pack(7)),
    )
    (batch,) = loader
    packed, alone = model(**batch).logits[0, 4:], model(torch.tensor([[11, 12, 13]]), use_cache=False).logits[0]
    for tried in (model, model_of(0.02), model_of(0.5).bfloat16()):
        if torch.allclose(packed, alone, atol=1e-4):
            assert np.isfinite(trainer_of(tried, tmp_path).evaluate(loader)["eval_loss"])
        else:
            with pytest.raises(ValueError, match="does not keep the rows of a pack apart"):
                trainer_of(tried, tmp_path, loader).train()


def test_lightning_rejects_a_pack_whose_rows_would_see_each_other():
    module = RecordingModule()
    module.model = transformers.BloomForCausalLM(transformers.BloomConfig(vocab_size=128, hidden_size=16, n_layer=1))
    data = sheaf.lightning.DataModule(Loader(documents(4), 2, causal=True, pack=sheaf.Pack(16)))
    with pytest.raises(ValueError, match="BloomForCausalLM does not keep the rows of a pack"):
        lightning.Trainer(max_steps=1, logger=False, enable_checkpointing=False).fit(module, datamodule=data)


def test_a_model_gets_every_column_that_it_takes(tmp_path):
    config = transformers.LayoutLMConfig(vocab_size=32, initializer_range=0.5, **SIZES)
    model = transformers.LayoutLMForTokenClassification(config).eval()
    rows = {"input_ids": [[5, 6, 7]], "bbox": [[[1, 2, 30, 40], [5, 6, 70, 80], [0, 0, 9, 9]]], "labels": [[0, 1, 0]]}
    expected = model(**{name: torch.tensor(values)[:, :2] for name, values in rows.items()}).loss.item()
    loader = Loader(rows | {"id": [7]}, 1, pad=sheaf.Pad(max_length=2))
    assert trainer_of(model, tmp_path).evaluate(loader)["eval_loss"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("options", [{"bucket": "input_ids"}, {"shuffle": True, "tail": "pad", "transform": dict}])
def test_predictions_and_metrics_come_in_the_order_of_the_rows(tmp_path, options):
    config = transformers.BertConfig(vocab_size=32, num_labels=5, initializer_range=0.5, **SIZES)
    model = transformers.BertForSequenceClassification(config).eval()
    rows = {"input_ids": [[length] * length for length in (6, 1, 5, 2, 4)], "label": range(5)}
    alone = torch.cat([model(torch.tensor([ids])).logits for ids in rows["input_ids"]]).detach()
    trainer = trainer_of(model, tmp_path, compute_metrics=lambda found: {"labels": found.label_ids.tolist()})
    found = trainer.predict(Loader(rows, 2, **options))
    np.testing.assert_allclose(found.predictions, alone, atol=1e-4)
    assert found.label_ids.tolist() == found.metrics["test_labels"] == list(range(5))


@pytest.mark.parametrize("family", ["t5", "m2m_100"])
def test_an_encoder_decoder_has_its_own_loss_under_label_smoothing(tmp_path, family):
    sizes = {"vocab_size": 32, "d_model": 16, "decoder_start_token_id": 2}
    sizes |= {"d_ff": 16, "d_kv": 8, "num_layers": 1} if family == "t5" else {"encoder_layers": 1, "decoder_layers": 1}
    model = transformers.AutoModelForSeq2SeqLM.from_config(transformers.AutoConfig.for_model(family, **sizes))
    loader = Loader({"input_ids": [[5, 6, 2], [7, 2]], "labels": [[8, 2], [9, 10, 2]]}, 2)
    plain, smoothed = (trainer_of(model, tmp_path, label_smoothing_factor=by).evaluate(loader) for by in (0, 1e-6))
    assert smoothed["eval_loss"] == pytest.approx(plain["eval_loss"], rel=1e-4)


def test_a_collator_gets_the_unpadded_rows(tmp_path):
    seen = []

    def collate(rows):
        seen.extend(rows)
        return dict.fromkeys(["input_ids", "labels"], torch.tensor([row["input_ids"][:2] for row in rows]))

    rows = {"input_ids": [[5, 6, 7], [8, 9]], "label": [0, 1]}
    trainer_of(tiny_llama(), tmp_path, Loader(rows, 2), collate, num_train_epochs=1).train()
    assert [(row["input_ids"], row["label"]) for row in seen] == list(zip(*rows.values(), strict=True))
    with pytest.raises(ValueError, match="data_collator needs unpadded rows"):
        trainer_of(tiny_llama(), tmp_path, Loader(documents(2), 2, causal=True, pack=sheaf.Pack(16)), collate).train()


def test_samples_per_second_count_the_rows_that_were_trained_on(tmp_path):
    metrics = trainer_of(tiny_llama(), tmp_path, Loader(documents(5), 3, causal=True), max_steps=4).train().metrics
    assert metrics["train_samples_per_second"] / metrics["train_steps_per_second"] == pytest.approx(10 / 4, rel=0.02)


def test_the_trainer_starts_an_epoch_with_no_place_over_only_on_request(tmp_path):
    RecordingTrainer(tmp_path, even_loader(), max_steps=12, save_steps=2).train()
    for step in (10, 12):
        (tmp_path / f"checkpoint-{step}/sheaf_state.json").unlink()

    def resumed(step, **arguments):
        trainer = RecordingTrainer(tmp_path, even_loader(), max_steps=14, save_strategy="no", **arguments)
        trainer.train(f"{tmp_path}/checkpoint-{step}")
        return trainer.seen

    second = epochs_of(even_loader(), 2)[1]
    with pytest.raises(ValueError, match=r"place.*ignore_data_skip=True"):
        resumed(12)
    assert (resumed(10), resumed(12, ignore_data_skip=True)) == (second[:4], second[:2])


@pytest.mark.parametrize("steps", [10, 12])
def test_lightning_starts_an_epoch_with_no_place_over_only_on_request(tmp_path, steps):
    def run(module, checkpoint=None, steps=-1, **data):
        trainer = lightning.Trainer(max_epochs=2, max_steps=steps, logger=False, enable_checkpointing=False)
        trainer.fit(module, ckpt_path=checkpoint, **data)
        return trainer

    checkpoint, module = tmp_path / "other.ckpt", RecordingModule()
    run(
        RecordingModule(), steps=steps, train_dataloaders=DataLoader(list(even_loader()), batch_size=None)
    ).save_checkpoint(checkpoint)
    if steps == 12:
        with pytest.raises(ValueError, match=r"place.*restart_epoch=True"):
            run(RecordingModule(), checkpoint, datamodule=sheaf.lightning.DataModule(even_loader()))
    run(module, checkpoint, datamodule=sheaf.lightning.DataModule(even_loader(), restart_epoch=steps == 12))
    assert module.seen == [(1, rows) for rows in epochs_of(even_loader(), 2)[1]]
