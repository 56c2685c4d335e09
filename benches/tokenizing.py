"""Tokenising speed against Python's tokenizers, on all cores: python benches/tokenizing.py [TOKENIZER ...]

The text is this Python's own library. Building the tokenizer is timed apart, and the ids are checked to be equal.
"""

import argparse
import sysconfig
import time
from pathlib import Path

import pyarrow as pa
import sheaf
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODELS = [
    "openai-community/gpt2",
    "FacebookAI/roberta-base",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "HuggingFaceTB/SmolLM3-3B",
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-multilingual-cased",
    "FacebookAI/xlm-roberta-base",
    "google-t5/t5-small",
]


def passages(size):
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    source = "".join(file.read_text(errors="ignore") for file in files)[:size]
    return [source[at : at + 1500] for at in range(0, len(source), 1500)]


def timed(work, *arguments):
    start = time.perf_counter()
    return work(*arguments), time.perf_counter() - start


def compare(name, texts):
    file = name if Path(name).exists() else hf_hub_download(name, "tokenizer.json")
    data, our_build = timed(sheaf.Dataset(pa.table({"text": texts})).tokenize, "text", file)
    tokenizer, their_build = timed(Tokenizer.from_file, file)
    table, ours = timed(lambda: pa.RecordBatchReader.from_stream(data).read_all())
    encodings, theirs = timed(tokenizer.encode_batch_fast, texts)
    assert table["input_ids"].to_pylist() == [each.ids for each in encodings]
    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    speeds = f"{megabytes / ours:10.1f}{megabytes / theirs:12.1f}{theirs / ours:7.1f}"
    print(f"{name[-42:]:42}{speeds}{our_build:10.2f}{their_build:12.2f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokenizers", nargs="*", default=MODELS, help="names on the Hub, or tokenizer.json files")
    parser.add_argument("--megabytes", type=float, default=4)
    args = parser.parse_args()
    print(f"{'':42}{'MB/s':^29}{'seconds to build':>22}")
    print(f"{'':42}{'sheaf':>10}{'tokenizers':>12}{'ratio':>7}{'sheaf':>10}{'tokenizers':>12}")
    for name in args.tokenizers:
        compare(name, passages(int(args.megabytes * 1e6)))
