"""Fine-tunes a chat model on a JSON Lines file with transformers' Trainer, training only on the assistant's turns.

pip install torch transformers accelerate
python examples/finetune_chat.py
python examples/finetune_chat.py chats.jsonl --model HuggingFaceTB/SmolLM2-135M-Instruct --rate 5e-5
torchrun --nproc-per-node 2 examples/finetune_chat.py --resume
"""

import argparse
from pathlib import Path

import sheaf
import transformers

SAMPLES = Path(__file__).parents[1] / "data"


def tiny_model(words):
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=words, **sizes))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", nargs="?", default=SAMPLES / "chats.jsonl", help="one chat per row")
    parser.add_argument("--column", default="messages")
    parser.add_argument("--model", help="a Hub name or a folder; by default a tiny model is trained from scratch")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--rate", type=float, default=3e-3)
    parser.add_argument("--max-tokens", type=int, default=1024, help="per batch, and so also per chat")
    parser.add_argument("--out", default="chat-model")
    parser.add_argument("--resume", action="store_true", help="resume from the last checkpoint in --out")
    args = parser.parse_args()
    transformers.set_seed(0)

    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model or SAMPLES / "tokenizer")
    if args.model:
        model = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype="float32")
    else:
        model = tiny_model(len(tokenizer))

    train, test = sheaf.Dataset(args.source).chat(args.column, tokenizer, max_length=args.max_tokens).split(0.1)
    budget = {"bucket": "input_ids", "max_tokens": args.max_tokens}
    trainer = sheaf.transformers.Trainer(
        model,
        transformers.TrainingArguments(args.out, max_steps=args.steps, learning_rate=args.rate, save_steps=100),
        train_dataset=sheaf.transformers.Loader(train, shuffle=True, **budget),
        eval_dataset=sheaf.transformers.Loader(test, **budget),
        processing_class=tokenizer,
    )
    before = trainer.evaluate()["eval_loss"]
    trainer.train(resume_from_checkpoint=args.resume)
    after = trainer.evaluate()["eval_loss"]
    trainer.save_model()

    if trainer.is_world_process_zero():
        question = [{"role": "user", "content": "What does the owl eat?"}]
        prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True, return_tensors="pt")
        ids = model.generate(**prompt.to(model.device), max_new_tokens=20, eos_token_id=tokenizer.eos_token_id)
        print(tokenizer.decode(ids[0]))
        print(f"held-out loss {after:.2f}, before training {before:.2f}")


if __name__ == "__main__":
    main()
