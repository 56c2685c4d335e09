"""Fine-tunes a vision-language model on chats about images. sheaf decodes the images, and the processor collates.

pip install torch torchvision transformers accelerate
python examples/vision_chat.py
python examples/vision_chat.py chats.jsonl --model HuggingFaceTB/SmolVLM-256M-Instruct --rate 2e-5

Each row has `image`, a path relative to the file's folder, and `messages`, whose last entry is the reply to train on.
"""

import argparse
from functools import partial
from pathlib import Path

import sheaf
import torch
import transformers

SAMPLES = Path(__file__).parents[1] / "data"
TEMPLATE = (
    "{% for message in messages %}{{ '<|im_start|>' + message.role + '\\n' }}"
    "{% for part in message.content %}{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}"
    "{{ '<|im_end|>\\n' }}{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


def tiny_processor():
    tokenizer = transformers.AutoTokenizer.from_pretrained(SAMPLES / "tokenizer", pad_token="<|endoftext|>")
    tokenizer.add_tokens("<image>", special_tokens=True)
    images = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    return transformers.LlavaProcessor(
        images, tokenizer, 16, "default", chat_template=TEMPLATE, num_additional_image_tokens=1
    )


def tiny_model(processor):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(image_size=32, patch_size=16, **sizes),
        text_config=transformers.LlamaConfig(vocab_size=len(processor.tokenizer), **sizes),
        image_token_index=processor.image_token_id,
        vision_feature_layer=-1,
    )
    return transformers.LlavaForConditionalGeneration(config)


def collate(processor, rows):
    """Returns the processor's batch, with labels for the tokens after each prompt."""
    images, chats = [[row["image"]] for row in rows], [row["messages"] for row in rows]
    process = partial(processor, images=images, padding=True, padding_side="right", return_tensors="pt")
    batch = process(text=processor.apply_chat_template(chats), add_special_tokens=False)
    prompts = processor.apply_chat_template([chat[:-1] for chat in chats], add_generation_prompt=True)
    prompt_lengths = process(text=prompts, add_special_tokens=False)["attention_mask"].sum(1, keepdim=True)
    is_prompt = torch.arange(batch["input_ids"].shape[1]) < prompt_lengths
    batch["labels"] = batch["input_ids"].masked_fill(is_prompt | (batch["attention_mask"] == 0), -100)
    return batch


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", nargs="?", default=SAMPLES / "image_chats.jsonl")
    parser.add_argument("--model", help="a Hub name or a folder; by default a tiny model is trained from scratch")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--rate", type=float, default=1e-2)
    parser.add_argument("--out", default="vision-model")
    parser.add_argument("--resume", action="store_true", help="resume from the last checkpoint in --out")
    args = parser.parse_args()
    transformers.set_seed(0)

    if args.model:
        processor = transformers.AutoProcessor.from_pretrained(args.model)
        model = transformers.AutoModelForImageTextToText.from_pretrained(args.model, dtype="float32")
    else:
        processor = tiny_processor()
        model = tiny_model(processor)

    train, test = sheaf.Dataset(args.source).split(0.25)
    options = {"decode": {"image": sheaf.Image()}, "collate": partial(collate, processor)}
    trainer = sheaf.transformers.Trainer(
        model,
        transformers.TrainingArguments(args.out, max_steps=args.steps, learning_rate=args.rate, save_steps=50),
        train_dataset=sheaf.transformers.Loader(train, args.batch_size, shuffle=True, **options),
        eval_dataset=sheaf.transformers.Loader(test, args.batch_size, **options),
        processing_class=processor,
    )
    before = trainer.evaluate()["eval_loss"]
    trainer.train(resume_from_checkpoint=args.resume)
    after = trainer.evaluate()["eval_loss"]
    trainer.save_model()

    if trainer.is_world_process_zero():
        print(f"held-out loss {after:.2f}, before training {before:.2f}")


if __name__ == "__main__":
    main()
