"""Tiny runs of SFTTrainer, DPOTrainer and Seq2SeqTrainer. tests/services runs the same ones on two processes."""

import json

import numpy as np
import pytest
import sheaf
import torch
import transformers
import trl
import trl_answers  # noqa: F401
from sheaf.transformers import Loader, adapt
from text_samples import TOKENIZER
from trainer_runs import SIZES, assert_same_weights

#: Each job's trainer, the class of its settings, and its samples.
JOBS = {
    "sft": (trl.SFTTrainer, trl.SFTConfig, "answers"),
    "dpo": (trl.DPOTrainer, trl.DPOConfig, "preferences"),
    "seq2seq": (transformers.Seq2SeqTrainer, transformers.Seq2SeqTrainingArguments, "translations"),
}
QUIET = {"report_to": [], "disable_tqdm": True, "use_cpu": True, "bf16": False, "activation_checkpointing": False}
TOKENS = transformers.AutoTokenizer.from_pretrained(TOKENIZER, pad_token="<|endoftext|>")


def rows_of(job, count):
    return [json.loads(line) for line in (TOKENIZER.parent / f"{JOBS[job][2]}.jsonl").read_text().splitlines()[:count]]


def prepared(job, rows):
    data = sheaf.Dataset(rows)
    if job == "sft":
        return data.tokenize(["prompt", "completion"], TOKENS, labels="last", append="eos")
    if job == "dpo":
        return data.preferences(TOKENS)
    return data.tokenize("en", TOKENS).tokenize("de", TOKENS, into="labels")


def model_of(job, dropout=0.0, seed=0):
    torch.manual_seed(seed)
    if job == "seq2seq":
        sizes = {"d_model": 16, "d_ff": 16, "d_kv": 8, "num_layers": 1, "num_heads": 2, "initializer_factor": 5.0}
        config = transformers.T5Config(vocab_size=384, decoder_start_token_id=0, dropout_rate=dropout, **sizes)
        return transformers.T5ForConditionalGeneration(config)
    config = transformers.LlamaConfig(vocab_size=384, attention_dropout=dropout, initializer_range=0.3, **SIZES)
    return transformers.LlamaForCausalLM(config)


def trainer_of(job, folder, train, *, cls=None, dropout=0.0, options=(), **settings):
    """The adapted trainer, unless another `cls` is given."""
    stock, config, _ = JOBS[job]
    settings = QUIET | {"learning_rate": 0.01, "save_strategy": "no", "logging_steps": 1} | settings
    options = (
        {"processing_class": TOKENS} | dict(options) | ({"ref_model": model_of(job, seed=1)} if job == "dpo" else {})
    )
    return (cls or adapt(stock))(
        model_of(job, dropout), args=config(str(folder), **settings), train_dataset=train, **options
    )


def losses_of(trainer, checkpoint=None):
    trainer.train(checkpoint)
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


def check_adapted_resumes(job, folder):
    """From the middle of the first epoch, and of the second. Two ranks end each epoch with batches of 2 and 1 rows."""

    def trainer(**settings):
        loader = Loader(prepared(job, rows_of(job, 11)), 2, shuffle=True)
        return trainer_of(job, folder, loader, dropout=0.1, num_train_epochs=2, **settings)

    whole = trainer(save_strategy="steps", save_steps=1)
    losses = losses_of(whole)
    whole.accelerator.wait_for_everyone()
    for step in (1, len(losses) - 2):
        resumed = trainer()
        assert losses_of(resumed, f"{folder}/checkpoint-{step}") == losses
        assert_same_weights(resumed.model, whole.model)


def check_ranks_agree_with_one_process(job, folder):
    data = prepared(job, rows_of(job, 7))
    generates = {"predict_with_generate": True, "generation_max_length": 6} if job == "seq2seq" else {}
    trainer = trainer_of(job, folder, Loader(data, 2), **generates)
    shared, alone = (trainer.predict(Loader(data, 1 + (job == "dpo"), world_size=size)) for size in (2, 1))
    assert shared.metrics["test_loss"] == pytest.approx(alone.metrics["test_loss"], rel=1e-4)
    if job != "dpo":
        np.testing.assert_array_equal(shared.label_ids, alone.label_ids)
    if generates:
        np.testing.assert_array_equal(shared.predictions, alone.predictions)
    else:
        trainer = trainer_of(
            job, folder, Loader(data, 2), **({"precompute_ref_log_probs": True} if job == "dpo" else {})
        )
        assert trainer.evaluate(Loader(data, 1))["eval_loss"] == pytest.approx(alone.metrics["test_loss"], rel=1e-4)
