"""Pre-trains a small BERT on raw text. The loader masks different tokens in each epoch.

pip install torch transformers accelerate
python examples/masked_lm.py
python examples/masked_lm.py "wikipedia/*.parquet" --tokenizer google-bert/bert-base-uncased
"""

import argparse
import math
from pathlib import Path

import sheaf
import transformers

SAMPLES = Path(__file__).parents[1] / "data"
LENGTH = 128


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", nargs="?", default=SAMPLES / "notes.jsonl", help="one text per row")
    parser.add_argument("--column", default="text")
    parser.add_argument("--tokenizer", default=SAMPLES / "tokenizer")
    parser.add_argument("--steps", type=int, default=300)
    args = parser.parse_args()
    transformers.set_seed(0)

    tokenizer = transformers.AutoTokenizer.from_pretrained(args.tokenizer)
    if tokenizer.mask_token is None:
        tokenizer.add_special_tokens({"mask_token": "<mask>"})
    texts = sheaf.Dataset(args.source, columns=[args.column])
    train, test = texts.tokenize(args.column, tokenizer, max_length=LENGTH).split(0.1)
    options = {"bucket": "input_ids", "max_tokens": 1024, "transform": sheaf.MaskTokens()}

    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.BertConfig(vocab_size=len(tokenizer), max_position_embeddings=LENGTH, **sizes)
    trainer = sheaf.transformers.Trainer(
        transformers.BertForMaskedLM(config),
        transformers.TrainingArguments("masked_lm", max_steps=args.steps, learning_rate=3e-3, report_to="none"),
        train_dataset=sheaf.transformers.Loader(train, shuffle=True, **options),
        eval_dataset=sheaf.transformers.Loader(test, **options),
    )
    trainer.train()
    loss = trainer.evaluate()["eval_loss"]
    print(f"held-out loss {loss:.2f}, by guessing {math.log(len(tokenizer)):.2f}")


if __name__ == "__main__":
    main()
