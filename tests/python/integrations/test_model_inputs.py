"""What a model gets under a trainer: the inputs of its `forward`, decoded audio, masked tokens and collated rows."""

import numpy as np
import pytest
import sheaf
import torch
import transformers
from sheaf.transformers import Loader
from test_model_batches import png
from test_trainers import trainer_of
from text_samples import TOKENIZER
from trainer_runs import SIZES, assert_same_weights, tiny_llama

SPEECH = TOKENIZER.parent / "speech"
TOKENS = transformers.AutoTokenizer.from_pretrained(TOKENIZER, pad_token="<|endoftext|>", mask_token="<|im_start|>")


def given_to(model, folder, loader, **options):
    """The arguments of each call of the model, in an evaluation."""
    calls = []
    model.register_forward_pre_hook(lambda _, __, named: calls.append(named), with_kwargs=True)
    trainer_of(model, folder, **options).evaluate(loader)
    return [{key: value for key, value in call.items() if key != "num_items_in_batch"} for call in calls]


class Own(torch.nn.Linear):
    def __init__(self):
        super().__init__(1, 1)


class Series(Own):
    def forward(self, values, values_mask, target):
        return {"loss": ((values * values_mask).sum(1) * self.weight - target).square().mean()}


class Bag(Own):
    def forward(self, input_ids, label):
        return {"loss": (input_ids.sum(1) * self.weight - label).square().mean()}


class Views(Own):
    def forward(self, image, labels):
        return {"loss": image.mean() * self.weight.sum()}


def test_a_model_gets_its_own_columns_and_no_others(tmp_path):
    rows = {"id": [7, 8], "values": [[1.0, 2.0], [3.0]], "target": [0.5, 1.5]}
    (call,) = given_to(Series(), tmp_path, Loader(rows, 2))
    assert {key: value.tolist() for key, value in call.items()} == {
        "values": [[1, 2], [3, 0]],
        "values_mask": [[True, True], [True, False]],
        "target": [0.5, 1.5],
    }
    with pytest.raises(ValueError, match="expected a column input_ids"):
        iter(Loader(rows, 2))

    rows = {"id": [7, 8], "input_ids": [[5, 6], [7]], "token_type_ids": [[0, 1], [0]], "label": [0, 1]}
    assert list(given_to(Bag(), tmp_path, Loader(rows, 2, keep=["id"]))[0]) == ["input_ids", "label"]
    for loader in (Loader(rows, 2, causal=True), sheaf.Loader(rows | {"labels": rows["input_ids"]}, 2)):
        assert set(given_to(tiny_llama(), tmp_path, loader)[0]) == {"input_ids", "attention_mask", "labels"}

    images = Loader({"image": [png(9)], "label": [1]}, 1, decode={"image": sheaf.Image(4, dtype="float32")})
    assert given_to(Views(), tmp_path, images)[0]["image"].shape == (1, 3, 4, 4)


def test_a_waveform_is_input_values_with_its_mask(tmp_path):
    norms = {"feat_extract_norm": "layer", "do_stable_layer_norm": True}
    config = transformers.Wav2Vec2Config(conv_dim=[8] * 7, num_conv_pos_embedding_groups=2, **norms, **SIZES)
    clips = sheaf.Dataset(
        {"audio": [(SPEECH / "0.flac").read_bytes(), (SPEECH / "1.flac").read_bytes()], "label": [0, 1]}
    )
    decode = {"audio": sheaf.Audio(16_000)}
    (plain,) = sheaf.torch.Loader(clips, 2, decode=decode)
    (call,) = given_to(
        transformers.Wav2Vec2ForSequenceClassification(config), tmp_path, Loader(clips, 2, decode=decode)
    )
    wanted = {"input_values": plain["audio"], "attention_mask": plain["audio_mask"].long(), "labels": torch.arange(2)}
    torch.testing.assert_close(call, wanted)
    for pad in (sheaf.Pad(mask="real"), {"audio": sheaf.Pad(mask="real")}):
        (batch,) = Loader(clips, 2, decode=decode, pad=pad)
        torch.testing.assert_close(batch["attention_mask"], wanted["attention_mask"])


def tiny_whisper():
    sizes = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
    sizes |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "max_source_positions": 50, "vocab_size": 32}
    ids = {"decoder_start_token_id": 3, "pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 0}
    return transformers.WhisperForConditionalGeneration(transformers.WhisperConfig(**sizes, **ids))


def test_features_are_named_as_the_model_names_them(tmp_path):
    sounds = [(SPEECH / "0.flac").read_bytes(), b"no sound"]
    clips = sheaf.Dataset({"audio": sounds, "labels": [[3, 5, 6], [3, 7]]})
    features = {"audio": sheaf.Audio(16_000, seconds=1, features="whisper", damaged="mask")}
    (call,) = given_to(tiny_whisper(), tmp_path, Loader(clips, 2, decode=features))
    assert (call["input_features"].shape, call["attention_mask"].shape) == ((2, 80, 100), (2, 100))
    # The model puts the start token in itself, and a damaged clip is not learned.
    assert call["labels"].tolist() == [[5, 6], [-100, -100]]
    with pytest.raises(ValueError, match="features='whisper'"):
        given_to(tiny_whisper(), tmp_path, Loader(clips, 2, decode={"audio": sheaf.Audio(16_000)}))

    ast = transformers.ASTForAudioClassification(transformers.ASTConfig(num_mel_bins=80, max_length=98, **SIZES))
    filterbank = {"audio": sheaf.Audio(16_000, seconds=1, features="kaldi")}
    (call,) = given_to(ast, tmp_path, Loader({"audio": sounds[:1], "label": [1]}, 1, decode=filterbank))
    assert {key: value.shape for key, value in call.items()} == {"input_values": (1, 98, 80), "labels": (1,)}


def tiny_bert(cls):
    torch.manual_seed(0)
    return cls(transformers.BertConfig(vocab_size=384, num_labels=7, initializer_range=0.5, **SIZES))


def notes(count):
    data = sheaf.Dataset(TOKENIZER.parent / "notes.jsonl").take(range(count))
    return data.compute({"label": "id"}).tokenize("text", TOKENS)


@pytest.mark.parametrize("make", [Loader, sheaf.Loader])
def test_masked_tokens_are_the_labels_and_a_run_resumes(tmp_path, make):
    def loader():
        return make(notes(7), 2, shuffle=True, transform=sheaf.MaskTokens(rate=0.5))

    calls = given_to(tiny_bert(transformers.BertForMaskedLM), tmp_path, loader())
    plain = sheaf.Loader(notes(7), 2, shuffle=True, transform=sheaf.MaskTokens(rate=0.5))
    for call, batch in zip(calls, plain, strict=True):
        wanted = {"input_ids": batch["input_ids"], "attention_mask": batch["input_ids_mask"], "labels": batch["labels"]}
        torch.testing.assert_close(call, {key: torch.tensor(value).long() for key, value in wanted.items()})

    whole, resumed = (
        trainer_of(tiny_bert(transformers.BertForMaskedLM), tmp_path, loader(), max_steps=6, **saving)
        for saving in ({"save_strategy": "steps", "save_steps": 5}, {})
    )
    whole.train()
    resumed.train(f"{tmp_path}/checkpoint-5")
    assert_same_weights(resumed.model, whole.model)


def pad_rows(rows):
    return TOKENS.pad([{"input_ids": row["input_ids"], "labels": row["label"]} for row in rows], return_tensors="pt")


@pytest.mark.parametrize(
    ("make", "options", "collator"),
    [
        (Loader, {"collate": pad_rows, "bucket": "input_ids", "workers": 1}, None),
        (
            sheaf.Loader,
            {"collate": transformers.DataCollatorWithPadding(TOKENS), "tail": "pad", "transform": dict},
            None,
        ),
        (sheaf.Loader, {}, pad_rows),
    ],
)
def test_collated_rows_are_predicted_in_order(tmp_path, make, options, collator):
    model, data = tiny_bert(transformers.BertForSequenceClassification).eval(), notes(7)
    alone = torch.cat([model(torch.tensor(data[at]["input_ids"][None]).long()).logits for at in range(7)]).detach()
    found = trainer_of(model, tmp_path, collator=collator).predict(make(data, 3, shuffle=True, **options))
    np.testing.assert_allclose(found.predictions, alone, atol=1e-4)
    assert found.label_ids.tolist() == list(range(7))


def test_two_makers_of_one_batch_are_rejected(tmp_path):
    with pytest.raises(ValueError, match="leave out causal=True"):
        Loader(notes(2), 2, causal=True, collate=pad_rows)
    with pytest.raises(ValueError, match="leave out one of them"):
        trainer_of(tiny_llama(), tmp_path, Loader(notes(2), 2, collate=list), pad_rows).train()
