"""Fine-tunes Whisper on a folder of audio files whose metadata.csv or metadata.jsonl has their transcripts.

pip install torch transformers
python examples/whisper.py
python examples/whisper.py my_clips --column sentence --model openai/whisper-tiny --language en --rate 1e-5
"""

import argparse
import itertools
from pathlib import Path

import sheaf
import torch
import transformers

SAMPLES = Path(__file__).parents[1] / "data"
#: The encoder has one position for every two frames.
POSITIONS_PER_SECOND = 50


def tiny_model(tokenizer):
    """Returns a tiny Whisper whose input is one second long."""
    end = tokenizer.eos_token_id
    tokens = {f"{name}_token_id": end for name in ["pad", "bos", "eos", "decoder_start"]}
    layers = {"layers": 1, "attention_heads": 4, "ffn_dim": 64}
    sizes = {f"{part}_{name}": size for part in ["encoder", "decoder"] for name, size in layers.items()}
    config = transformers.WhisperConfig(
        vocab_size=len(tokenizer),
        d_model=48,
        max_source_positions=POSITIONS_PER_SECOND,
        begin_suppress_tokens=None,
        **tokens,
        **sizes,
    )
    return transformers.WhisperForConditionalGeneration(config)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?", default=SAMPLES / "speech")
    parser.add_argument("--column", default="text", help="the column of transcripts")
    parser.add_argument("--model", help="a Hub name or a folder; by default a tiny model is trained from scratch")
    parser.add_argument("--language", help="such as en; a multilingual --model needs it")
    parser.add_argument("--batch-size", type=int, default=12)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--rate", type=float, default=3e-3)
    parser.add_argument("--out", help="a folder to save the model in")
    args = parser.parse_args()
    torch.manual_seed(0)

    if args.model:
        prompt = {"language": args.language, "task": "transcribe"} if args.language else {}
        tokenizer = transformers.AutoTokenizer.from_pretrained(args.model, **prompt)
        model = transformers.WhisperForConditionalGeneration.from_pretrained(args.model, dtype="float32")
    else:
        tokenizer = transformers.AutoTokenizer.from_pretrained(SAMPLES / "tokenizer")
        model = tiny_model(tokenizer)
    config, device = model.config, "cuda" if torch.cuda.is_available() else "cpu"
    model.to(device)

    # Whisper's own tokenizer puts its start and end tokens around each text.
    ending = {} if args.model else {"append": "eos"}
    clips = sheaf.Dataset(args.folder, format="audio").tokenize(args.column, tokenizer, into="labels", **ending)
    seconds = config.max_source_positions / POSITIONS_PER_SECOND
    audio = sheaf.Audio(16_000, seconds=seconds, features="whisper", bands=config.num_mel_bins)
    options = {"decode": {"audio": audio}, "cast": {"labels": "int64"}, "to": "torch", "device": device}
    loader = sheaf.Loader(clips, args.batch_size, shuffle=True, **options)

    optimizer, losses = torch.optim.AdamW(model.parameters(), args.rate), []
    model.train()
    for batch in itertools.islice(itertools.chain.from_iterable(itertools.repeat(loader)), args.steps):
        # The model prepends the start token to the labels itself.
        labels = batch["labels"][:, 1:] if args.model else batch["labels"]
        loss = model(batch["audio"], labels=labels).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    if args.out:
        model.save_pretrained(args.out)

    heard = model.eval().generate(batch["audio"][:1], attention_mask=batch["audio_mask"][:1], max_length=100)
    for name, ids in [("said", labels[0][labels[0] >= 0]), ("heard", heard[0])]:
        print(f"{name}: {tokenizer.decode(ids, skip_special_tokens=True)}")
    print(f"loss {losses[-1]:.3f}, at the start {losses[0]:.3f}")


if __name__ == "__main__":
    main()
