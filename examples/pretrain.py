"""Pre-trains a small Llama on packed raw text with Lightning. No document attends to another.

pip install torch transformers accelerate lightning
python examples/pretrain.py
python examples/pretrain.py "c4/*.json.gz" --tokenizer openai-community/gpt2 --cache tokens --devices 2
"""

import argparse
import math
from pathlib import Path

import lightning
import sheaf
import torch
import transformers

SAMPLES = Path(__file__).parents[1] / "data"
LENGTH = 128


class Model(lightning.LightningModule):
    def __init__(self, words):
        super().__init__()
        sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
        self.llama = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=words, **sizes))

    def training_step(self, batch):
        return self.llama(**batch).loss

    def validation_step(self, batch):
        self.log("loss", self.llama(**batch).loss, batch_size=len(batch["input_ids"]), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 3e-3)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", nargs="?", default=SAMPLES / "notes.jsonl", help="one document per row")
    parser.add_argument("--column", default="text")
    parser.add_argument("--tokenizer", default=SAMPLES / "tokenizer")
    parser.add_argument("--cache", help="a folder that caches the token ids for later epochs and runs")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--resume", metavar="CHECKPOINT")
    args = parser.parse_args()
    lightning.seed_everything(0)

    tokenizer = transformers.AutoTokenizer.from_pretrained(args.tokenizer)
    texts = sheaf.Dataset(args.source, columns=[args.column], cache=args.cache)
    train, test = texts.tokenize(args.column, tokenizer, append=tokenizer.eos_token_id).split(0.1)
    options = {"causal": True, "pack": sheaf.Pack(LENGTH, strategy="concat")}
    data = sheaf.lightning.DataModule(
        sheaf.transformers.Loader(train, 8, shuffle=True, **options),
        sheaf.transformers.Loader(test, 8, tail="keep", **options),
    )

    model = Model(len(tokenizer))
    trainer = lightning.Trainer(max_steps=args.steps, devices=args.devices, limit_val_batches=50)
    trainer.fit(model, datamodule=data, ckpt_path=args.resume)
    (held_out,) = trainer.validate(model, datamodule=data, verbose=False)
    if trainer.is_global_zero:
        print(f"\nheld-out loss {held_out['loss']:.2f}, by guessing {math.log(len(tokenizer)):.2f}")


if __name__ == "__main__":
    main()
