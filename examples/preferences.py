"""Tunes a chat model on preferences from a JSON Lines file, with TRL's DPOTrainer.

pip install torch trl
python examples/preferences.py
python examples/preferences.py pairs.jsonl --model HuggingFaceTB/SmolLM2-135M-Instruct --rate 5e-6 --beta 0.1
torchrun --nproc-per-node 2 examples/preferences.py --resume
"""

import argparse
import copy
from pathlib import Path

import sheaf
import torch
import transformers
import trl

SAMPLES = Path(__file__).parents[1] / "data"


def tiny_model(words):
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=words, initializer_range=0.1, **sizes))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", nargs="?", default=SAMPLES / "preferences.jsonl", help="with chosen and rejected")
    parser.add_argument("--model", help="a Hub name or a folder; by default a tiny model is trained from scratch")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--rate", type=float, default=3e-3)
    parser.add_argument("--beta", type=float, default=0.1)
    parser.add_argument("--out", default="preferred-model")
    parser.add_argument("--resume", action="store_true", help="resume from the last checkpoint in --out")
    args = parser.parse_args()
    transformers.set_seed(0)

    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model or SAMPLES / "tokenizer")
    if args.model:
        model = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype="float32")
    else:
        model = tiny_model(len(tokenizer))

    train, test = sheaf.Dataset(args.source).preferences(tokenizer).split(0.2)
    has_gpu = torch.cuda.is_available()
    settings = trl.DPOConfig(
        args.out,
        max_steps=args.steps,
        learning_rate=args.rate,
        beta=args.beta,
        save_steps=50,
        bf16=has_gpu,
        activation_checkpointing=has_gpu,
    )
    trainer = sheaf.transformers.adapt(trl.DPOTrainer)(
        model,
        copy.deepcopy(model),
        settings,
        train_dataset=sheaf.transformers.Loader(train, args.batch_size, shuffle=True),
        eval_dataset=sheaf.transformers.Loader(test, args.batch_size),
        processing_class=tokenizer,
    )
    before = trainer.evaluate()["eval_loss"]
    trainer.train(resume_from_checkpoint=args.resume)
    after = trainer.evaluate()
    trainer.save_model()

    if trainer.is_world_process_zero():
        print(f"it prefers the chosen reply in {after['eval_rewards/accuracies']:.0%} of held-out pairs")
        print(f"held-out loss {after['eval_loss']:.2f}, before training {before:.2f}")


if __name__ == "__main__":
    main()
