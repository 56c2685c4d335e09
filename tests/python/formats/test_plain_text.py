"""Plain text against Python's own reading, and cells between doubled separators against pandas'."""

import gzip
import random
import re
import tarfile

import pandas as pd
import pyarrow as pa
import pytest
import sheaf
import tokenizers
from paths import DATA


def read(source, format, **options):
    return pa.table(sheaf.Dataset(source, format=format, **options)).to_pydict()


def corpus(seed, lines):
    draw = random.Random(seed)
    words = ["a", '"quoted', "1,5", "née", "🙂", "\t", "NA", "x" * 300, "\u2028"]
    return "\n".join(" ".join(draw.choices(words, k=draw.choice([0, 0, 1, 5, 40]))) for _ in range(lines))


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("encoding", "suffix"), [("utf-8", ""), ("utf-8-sig", ".gz"), ("utf-16", "")])
@pytest.mark.parametrize(("lines", "end"), [(1, "last"), (30, "\n\n"), (8000, "\n")])
def test_rows_are_the_same_however_the_file_was_saved(tmp_path, newline, encoding, suffix, lines, end):
    text = corpus(lines, lines) + end
    saved = text.replace("\n", newline).encode(encoding)
    path = tmp_path / f"corpus.txt{suffix}"
    path.write_bytes(gzip.compress(saved, 1) if suffix else saved)
    paragraphs = [part.strip("\n") for part in re.split(r"\n(?:[ \t]*\n)+", f"\n{text}\n")]

    assert read(path, "text") == {"text": text.removesuffix("\n").split("\n")}
    assert read(path, "text:paragraphs") == {"text": [part for part in paragraphs if part]}
    assert read(path, "text:files") == {"text": [text]}


def test_a_folder_gives_its_corpus_and_not_what_describes_it(tmp_path):
    for name, text in {
        "train.txt": "a\nb\n",
        "train2.TXT": "",
        "test.txt": "c",
        "README.txt": "no",
        "x.csv": "no",
    }.items():
        (tmp_path / name).write_text(text)
    assert read(tmp_path, "text", split="train") == {"text": ["a", "b"]}
    assert read(tmp_path, "text:files", split="train") == {"text": ["a\nb\n", ""]}

    (tmp_path / "train.md").write_text("more")
    with pytest.raises(sheaf.SheafError, match=r"train\.md.*seems to be data"):
        read(tmp_path, "text", split="train")
    assert read(tmp_path, "text", split="test") == {"text": ["c"]}


def test_a_folder_with_other_suffixes_is_read_whole(tmp_path):
    for name, text in {"a.tokens": "a", "b": "b", "LICENSE": "no", "README.md": "no"}.items():
        (tmp_path / name).write_text(text)
    assert read(tmp_path, "text") == {"text": ["a", "b"]}


@pytest.mark.parametrize("name", ["wiki_00", "wiki.tokens", "a.py", "log.txt.1"])
def test_a_stray_txt_file_does_not_hide_a_corpus(tmp_path, name):
    for file, text in {"log.txt": "done", name: "corpus", "log.txt.md5": "sum", "rows.jsonl": "{}"}.items():
        (tmp_path / file).write_text(text)
    with pytest.raises(sheaf.SheafError, match=f"{name}.*seems to be data.*pass a glob"):
        read(tmp_path, "text")
    assert read(f"{tmp_path}/**/*.txt", "text") == {"text": ["done"]}
    assert sorted(read(f"{tmp_path}/*", "text")["text"]) == ["corpus", "done", "sum"]


def test_a_glob_may_ask_for_readmes(tmp_path):
    (tmp_path / "README.md").write_text("yes")
    assert read(f"{tmp_path}/**/README.md", "text") == {"text": ["yes"]}
    with pytest.raises(sheaf.SheafError, match="no file matches this pattern"):
        read(f"{tmp_path}/*.txt", "text")


@pytest.mark.parametrize("format", ["text", "csv", "json", "parquet"])
@pytest.mark.parametrize("kind", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_tar_archive_is_called_one(tmp_path, format, kind):
    (tmp_path / "a.txt").write_text("one\n")
    with tarfile.open(tmp_path / "corpus.tar", "w" if format == "parquet" else "w:gz", format=kind) as archive:
        archive.add(tmp_path / "a.txt", "a.txt")
    with pytest.raises(sheaf.SheafError, match="a tar archive; unpack it"):
        read(tmp_path / "corpus.tar", format)


@pytest.mark.parametrize("format", ["text", "text:paragraphs", "text:files", "csv"])
def test_bad_bytes_name_their_own_line(tmp_path, format):
    (tmp_path / "a.txt").write_bytes(b'one\n\n"two\ncaf\xe9\nthree\nfour"\n')
    with pytest.raises(sheaf.SheafError, match=r"a\.txt.*line 4 is not UTF-8"):
        read(tmp_path / "a.txt", format)


def test_rejections_name_the_format_to_pass(tmp_path):
    (tmp_path / "a.txt").write_text("one\n")
    for source in (tmp_path, tmp_path / "a.txt"):
        with pytest.raises(sheaf.SheafError, match=r"pass format=.*'text'"):
            sheaf.Dataset(source)
    with pytest.raises(sheaf.SheafError, match="expected lines, paragraphs or files"):
        read(tmp_path, "text:words")


def test_a_corpus_is_tokenised_and_packed(tmp_path):
    text = corpus(0, 200)
    (tmp_path / "a.txt").write_text(text, encoding="utf-8")
    tokenizer = tokenizers.Tokenizer.from_file(str(DATA / "tokenizer/tokenizer.json"))
    expected = [token for line in text.split("\n") if line for token in tokenizer.encode(line).ids]

    data = sheaf.Dataset(tmp_path, format="text", where="text != ''").tokenize("text", DATA / "tokenizer")
    batches = sheaf.Loader(data, 4, pack=sheaf.Pack(64, strategy="concat"))
    assert [token for batch in batches for token in batch["input_ids"][batch["segment_ids"] > 0]] == expected


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("rows", [1, 2, 60_000])
def test_double_colons_are_found_as_in_movielens(tmp_path, newline, rows):
    titles = ["Heat (1995)", "Trek: The Film, Part 2 (1982)", '"Great" Day (1945)', "A|B;C"]
    path = tmp_path / "movies.dat"
    path.write_bytes("".join(f"{row}::{titles[row % 4]}::{row / 2}{newline}" for row in range(rows)).encode())
    expected = pd.read_csv(path, sep="::", engine="python", names=["column_0", "column_1", "column_2"])
    assert read(path, "csv:no_header") == expected.to_dict("list")
    if rows > 1:
        assert read(path, "csv") == expected.to_dict("list")


def test_a_doubled_separator_can_be_named(tmp_path):
    (tmp_path / "a.csv").write_text("name||note||n\na|b||||1\nc|||d||\n")
    assert read(tmp_path / "a.csv", "csv:separator=||") == {"name": ["a|b", "c"], "note": [None, "|d"], "n": [1, None]}
    (tmp_path / "a.csv").write_text("a::b::c\n1::2::3\n1::2\n")
    with pytest.raises(sheaf.SheafError, match="line 3: expected 3 cells separated by '::'"):
        read(tmp_path / "a.csv", None)


@pytest.mark.parametrize("cells", [["std::io::Read", "core::fmt::Write"], ["2001::1", "2001::2"], ["1::2::3"] * 5])
def test_double_colons_within_cells_stay_text(tmp_path, cells):
    (tmp_path / "a.csv").write_text("".join(f"{cell},1\n" for cell in cells))
    assert read(tmp_path / "a.csv", "csv:no_header") == {"column_0": cells, "column_1": [1] * len(cells)}
