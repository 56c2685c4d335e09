"""`adapt`: transformers' and TRL's trainers over loaders, against the same trainers over `datasets`."""

import json
import runpy

import datasets
import numpy as np
import PIL.Image
import pytest
import sheaf
import torch
import transformers
import trl
from adapted_runs import JOBS, QUIET, TOKENS, check_adapted_resumes, losses_of, model_of, prepared, rows_of, trainer_of
from sheaf.transformers import Loader, adapt
from text_samples import TOKENIZER
from trainer_runs import SIZES
from trl.trainer.dpo_trainer import DataCollatorForPreference
from trl.trainer.kto_trainer import DataCollatorForUnpairedPreference

DATA = TOKENIZER.parent
IN_ORDER = {"per_device_train_batch_size": 4, "per_device_eval_batch_size": 4, "train_sampling_strategy": "sequential"}


def stock_trainer(job, folder, rows, **settings):
    options = {}
    if job == "seq2seq":
        rows = [TOKENS(row["en"], text_target=row["de"]) for row in rows]
        options["data_collator"] = transformers.DataCollatorForSeq2Seq(TOKENS)
    data = datasets.Dataset.from_list([dict(row) for row in rows])
    return trainer_of(job, folder, data, cls=JOBS[job][0], options=options, **IN_ORDER, **settings)


@pytest.mark.parametrize(
    ("job", "loader", "settings"),
    [
        ("sft", Loader, {"gradient_accumulation_steps": 2}),
        ("sft", sheaf.Loader, {"max_length": 10}),
        ("dpo", Loader, {"max_length": 22}),
        ("dpo", sheaf.Loader, {"precompute_ref_log_probs": True}),
        ("seq2seq", Loader, {}),
        ("seq2seq", sheaf.torch.Loader, {}),
    ],
    ids=lambda value: getattr(value, "__module__", str(value)),
)
def test_the_losses_are_those_of_the_stock_trainer(tmp_path, job, loader, settings):
    rows, settings = rows_of(job, 12), settings | {"max_steps": 3}
    ours = trainer_of(job, tmp_path, loader(prepared(job, rows).number(), 4), **settings)
    assert losses_of(ours) == pytest.approx(losses_of(stock_trainer(job, tmp_path, rows, **settings)), rel=1e-4)


@pytest.mark.parametrize("job", JOBS)
def test_a_run_resumes_within_an_epoch_to_the_same_weights(tmp_path, job):
    check_adapted_resumes(job, tmp_path)


def test_the_assistants_turns_are_learned_as_under_assistant_only_loss(tmp_path):
    rows = [json.loads(line) for line in (DATA / "chats.jsonl").read_text().splitlines()[:4]]
    tokenizer = transformers.AutoTokenizer.from_pretrained(TOKENIZER)
    tokenizer.chat_template = trl.chat_template_utils.qwen2_5_chat_template
    settings = {"options": {"processing_class": tokenizer}, "assistant_only_loss": True, "max_steps": 1}
    stock = trainer_of("sft", tmp_path, datasets.Dataset.from_list(rows), cls=trl.SFTTrainer, **settings)
    chats, wanted = sheaf.Dataset(rows).chat("messages", tokenizer), losses_of(stock)
    for loader in (Loader(chats, 4), Loader(chats, 4, pack=sheaf.Pack(512))):
        assert losses_of(trainer_of("sft", tmp_path, loader, **settings)) == pytest.approx(wanted, rel=1e-4)


@pytest.mark.parametrize("job", ["sft", "dpo"])
def test_trls_trainers_evaluate_loaders_in_any_order(tmp_path, job):
    rows = rows_of(job, 4)
    stock, data = stock_trainer(job, tmp_path, rows), prepared(job, rows)
    wanted = stock.evaluate(datasets.Dataset.from_list(rows))["eval_loss"]
    named = {"plain": Loader(data, 4), "filled": Loader(data, 6, shuffle=True, tail="pad")}
    found = trainer_of(job, tmp_path, Loader(data, 4), options={"eval_dataset": named}).evaluate()
    assert [found["eval_plain_loss"], found["eval_filled_loss"]] == pytest.approx([wanted] * 2, rel=1e-4)


def test_generated_rows_are_the_stock_trainers_and_in_order(tmp_path):
    rows = [row | {"en": row["en"] + " The owl." * (at % 3)} for at, row in enumerate(rows_of("seq2seq", 7))]
    settings = {"predict_with_generate": True, "generation_max_length": 6}
    stock, data = stock_trainer("seq2seq", tmp_path, rows, **settings), prepared("seq2seq", rows)
    wanted = stock.predict(stock.train_dataset)
    found = trainer_of("seq2seq", tmp_path, None, **settings).predict(Loader(data, 3, bucket="input_ids", shuffle=True))
    np.testing.assert_array_equal(found.predictions, wanted.predictions)
    assert len({tuple(ids) for ids in found.predictions}) > 1
    assert [ids[ids > 0].tolist() for ids in found.label_ids] == [ids[ids > 0].tolist() for ids in wanted.label_ids]


def test_a_decoder_continues_each_row_as_it_would_alone(tmp_path):
    rows = [row | {"prompt": row["prompt"] + " Why?" * at} for at, row in enumerate(rows_of("sft", 3))]
    settings = transformers.Seq2SeqTrainingArguments(str(tmp_path), predict_with_generate=True, **QUIET)
    model = model_of("sft")
    model.generation_config.update(pad_token_id=0, eos_token_id=None)
    trainer = adapt(transformers.Seq2SeqTrainer)(model, settings, processing_class=TOKENS)
    for data in (sheaf.Dataset(rows).tokenize("prompt", TOKENS), prepared("sft", rows)):
        found = trainer.predict(Loader(data, 3), max_new_tokens=3).predictions
        for at, ids in enumerate(found):
            wanted = model.generate(torch.tensor(data[at]["input_ids"][None]).long(), max_new_tokens=3)[0]
            assert np.trim_zeros(ids).tolist() == wanted.tolist()


def test_trls_collator_joins_a_plain_loaders_ids(tmp_path):
    class Own(DataCollatorForPreference):
        pass

    rows = [{"prompt_ids": [1, 2], "chosen_ids": [3, 4], "rejected_ids": [5, 6]}]
    for collator in (DataCollatorForPreference(0), lambda rows: Own(0)(rows)):
        (batch,) = sheaf.Loader(rows, 1, collate=collator)
        assert batch["input_ids"].tolist() == [[1, 2, 3, 4], [1, 2, 5, 6]]
    unpaired = [{"prompt_ids": [1, 2], "completion_ids": [3, 4], "KL_completion_ids": [5], "label": True}]
    collator = DataCollatorForUnpairedPreference(0)
    (batch,) = sheaf.Loader(unpaired, 1, collate=lambda rows: collator(rows))
    torch.testing.assert_close(batch, collator(unpaired))
    pairs = Loader(prepared("dpo", rows_of("dpo", 4)), 4, collate=Own(0), shuffle=True)
    trainer = trainer_of("dpo", tmp_path, pairs)
    wanted = trainer.evaluate(Loader(prepared("dpo", rows_of("dpo", 4)), 4))["eval_loss"]
    assert trainer.evaluate(pairs)["eval_loss"] == pytest.approx(wanted, rel=1e-4)


def test_a_dataset_beside_a_loader_learns_the_same_tokens(tmp_path):
    rows = rows_of("sft", 4)
    loader = Loader(prepared("sft", rows), 4)
    both = {"eval_dataset": {"ours": loader, "theirs": datasets.Dataset.from_list(rows)}}
    found = trainer_of("sft", tmp_path, loader, options=both).evaluate()
    assert found["eval_theirs_loss"] == pytest.approx(found["eval_ours_loss"], rel=1e-4)


def test_reference_log_probs_are_those_of_the_rows_as_they_are_cut(tmp_path):
    rows = rows_of("dpo", 8)
    loader = Loader(prepared("dpo", rows[:4]), 4, pad={"chosen_ids": sheaf.Pad(max_length=3)})
    ahead, plain = (
        trainer_of("dpo", tmp_path, loader, max_steps=1, precompute_ref_log_probs=on) for on in (True, False)
    )
    assert losses_of(ahead) == pytest.approx(losses_of(plain), rel=1e-4)
    with pytest.raises(ValueError, match=r"call evaluate\(loader\) first"):
        ahead.predict(Loader(prepared("dpo", rows[4:]), 4))


def test_a_reward_model_scores_each_completion_with_its_prompt(tmp_path):
    def losses(cls, train):
        torch.manual_seed(0)
        config = transformers.LlamaConfig(vocab_size=384, num_labels=1, initializer_range=0.3, **SIZES)
        settings = trl.RewardConfig(str(tmp_path), max_steps=2, logging_steps=1, max_length=31, **QUIET | IN_ORDER)
        model = transformers.LlamaForSequenceClassification(config)
        return losses_of(cls(model, settings, train_dataset=train, processing_class=TOKENS))

    rows = rows_of("dpo", 12)
    wanted = losses(trl.RewardTrainer, datasets.Dataset.from_list(rows))
    assert losses(adapt(trl.RewardTrainer), Loader(prepared("dpo", rows), 4)) == pytest.approx(wanted, rel=1e-4)


def test_chats_about_images_go_through_the_processor_as_in_the_stock_trainer(tmp_path):
    example = runpy.run_path(str(DATA.parent / "examples/vision_chat.py"))
    processor, file = example["tiny_processor"](), DATA / "image_chats.jsonl"

    def losses(cls, train):
        torch.manual_seed(0)
        settings = trl.SFTConfig(str(tmp_path), max_steps=2, logging_steps=1, save_strategy="no", **QUIET | IN_ORDER)
        return losses_of(cls(example["tiny_model"](processor), settings, None, train, processing_class=processor))

    rows = [json.loads(line) for line in file.read_text().splitlines()]
    rows = [row | {"image": PIL.Image.open(DATA / row["image"])} for row in rows]
    wanted = losses(trl.SFTTrainer, datasets.Dataset.from_list(rows))
    for loader in (sheaf.Loader(file, 4), Loader(file, 4, decode={"image": sheaf.Image()})):
        assert losses(adapt(trl.SFTTrainer), loader) == pytest.approx(wanted, rel=1e-3)


def test_a_subclass_may_make_its_loader_itself_and_still_takes_datasets(tmp_path):
    class Own(trl.SFTTrainer):
        def __init__(self, model, train_dataset, **others):
            is_raw = isinstance(train_dataset, list)
            super().__init__(
                model, train_dataset=Loader(prepared("sft", rows), 4) if is_raw else train_dataset, **others
            )

    rows = rows_of("sft", 4)
    found = [
        losses_of(trainer_of("sft", tmp_path, train, cls=adapt(Own), max_steps=1))
        for train in (rows, datasets.Dataset.from_list(rows))
    ]
    assert found[0] == pytest.approx(found[1], rel=1e-4)
    assert adapt(Own) is adapt(adapt(Own)) and adapt(transformers.Trainer) is sheaf.transformers.Trainer


def test_what_a_loader_cannot_do_is_rejected(tmp_path):
    with pytest.raises(TypeError, match="a subclass of transformers' Trainer"):
        adapt(model_of("sft"))
    with pytest.raises(TypeError, match="orders and repeats its rows itself"):
        adapt(trl.GRPOTrainer)
    texts = prepared("sft", rows_of("sft", 4))
    with pytest.raises(ValueError, match=r"pack=sheaf\.Pack\(1024\)"):
        trainer_of("sft", tmp_path, Loader(texts, 2), packing=True).train()
    with pytest.raises(ValueError, match=r"preferences\(tokenizer\) makes them"):
        trainer_of("dpo", tmp_path, Loader(texts, 2)).train()
    with pytest.raises(ValueError, match="a max_length leaves them all out"):
        trainer_of("dpo", tmp_path, Loader(prepared("dpo", rows_of("dpo", 2)), 2), max_length=3).train()
    for train, held_out in [(texts, None), (Loader(texts, 2), texts)]:
        with pytest.raises(TypeError, match=r"pass sheaf\.transformers\.Loader"):
            trainer_of("sft", tmp_path, train, options={"eval_dataset": held_out})
