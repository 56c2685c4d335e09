"""Writes the small files that the fuzzer starts from: python fuzz/seeds.py"""

import gzip
import io
import itertools
import json
import pickle
import tarfile
from decimal import Decimal
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

ROWS = range(40)
COLUMNS = {
    "int8": pa.array([row % 5 for row in ROWS], pa.int8()),
    "int64": pa.array([row**9 if row % 7 else None for row in ROWS]),
    "float16": pa.array(np.array(ROWS, np.float16)),
    "float32": pa.array([row // 9 / 3 for row in ROWS], pa.float32()),
    "bool": pa.array([[True, None, row % 3 == 0][: row % 4] for row in ROWS]),
    "list": pa.array([[row] * (row % 13) if row % 9 else None for row in ROWS], pa.list_(pa.int32())),
    "nested": pa.array([[[row, None], None, []][: row % 4] for row in ROWS], pa.large_list(pa.list_(pa.uint16()))),
    "fixed": pa.array([[row, 0.5] for row in ROWS], pa.list_(pa.float64(), 2)),
    "struct": pa.array([[{"a": row, "b": [1]}, None][: row % 3] for row in ROWS]),
    "map": pa.array([[("k", row)] * (row % 2) for row in ROWS], pa.map_(pa.string(), pa.int32())),
    "string": pa.array(["é" * (row % 6) if row % 5 else None for row in ROWS]),
    "decimal": pa.array([Decimal(row) / 4 for row in ROWS], pa.decimal128(9, 2)),
    "binary": pa.array([bytes([row]) * (row % 9) if row % 4 else None for row in ROWS], pa.large_binary()),
    "category": pa.array(["ab"[: row % 3] for row in ROWS]).dictionary_encode(),
    "int96": pa.array([row << 40 for row in ROWS], pa.timestamp("us")),
}
ENCODINGS = [
    ("int64", "DELTA_BINARY_PACKED"),
    ("float32", "BYTE_STREAM_SPLIT"),
    ("string", "DELTA_BYTE_ARRAY"),
    ("string", "DELTA_LENGTH_BYTE_ARRAY"),
]

TENSORS = pa.array([{"data": [1, 2], "shape": [2, 1]}, None])
EXTENSIONS = [
    ("ray.data.arrow_tensor", pickle.dumps((2, 1)), TENSORS.field("data")[:1]),
    ("ray.data.arrow_variable_shaped_tensor", "2", TENSORS),
    ("pandas.period", '{"freq": "Q-DEC"}', pa.array([7, None])),
]
TEXTS = [
    'x,day,n\ns,K,Pa\n"a\n""b",2024-01-31 1:05 PM,"1,234.5"\nc,1 Feb 24,NA\nTotal,,1234.5\n',
    "Title\r\n\r\nx;y\r\n1,5;01.02.2024\r\n\uff11;2024-01-31T00:30:00.25+01:00\r\n",
    'x\n"[[1, 2.5], [], None]"\n\n"array([[nan 1e3]], dtype=f4)"\n',
    "x\tn\n['a\\u00e9', \"b\\n\", None]\t1\n{a,b}\t2\n",
    "x::n::t\n1::a:b::2\n2::::\n",
    '{"x": "a\\ud83d", "m": [{"c": "b", "t": "2024-01-31"}, {"c": [1, NaN]}]}\n{"x": null, "n": 1e3}\n',
    '[{"x": [[1], []], "o": {"0": true}}, {"x": [["NaN"]]}]',
    '{"x": {"0": 1, "1": 2}, "data": [{"a": 1}, {"a": 18446744073709551615}]}',
]
SEGMENTATIONS = [[[0, 0, 3.5, 0, 2, 4]], {"size": [4, 4], "counts": [3, 9, 4]}, {"size": [4, 4], "counts": "394"}]
ANNOTATIONS = [
    *({"category_id": 1, "bbox": [0, 0, 2, 2], "keypoints": [1, 1, 2], "segmentation": one} for one in SEGMENTATIONS),
    {"caption": "a"},
    {"segments_info": [{"category_id": 1, "area": 2, "iscrowd": 1}]},
]


def shard(tar_format):
    np.save(array := io.BytesIO(), np.ones((2, 3), ">i2", order="F"))
    members = {
        "a.npy": array.getvalue(),
        "a.cls": b"1",
        "a.json.gz": gzip.compress(b"[1]"),
        "b.json": b'{"x": [{"y": 1}]}',
    }
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=tar_format) as archive:
        for name, contents in (members | {"d" * 99 + "/c.bin": b"x" * 300}).items():
            header = tarfile.TarInfo(name)
            header.size = len(contents)
            archive.addfile(header, io.BytesIO(contents))
        link = tarfile.TarInfo("b.cls")
        link.type, link.linkname = tarfile.LNKTYPE, "a.cls"
        archive.addfile(link)
    return file.getvalue()


VIDEOS = [
    ("mp4", "libx264", {}),
    ("mp4", "libx265", {"movflags": "frag_keyframe+empty_moov"}),
    ("mov", "mpeg4", {"movflags": "faststart+write_colr"}),
    ("matroska", "libx264", {}),
    ("webm", "libvpx-vp9", {}),
    ("avi", "mpeg4", {}),
    ("avi", "libx264", {}),
]


def write_videos(folder):
    folder.mkdir(exist_ok=True)
    for number, (container, codec, options) in enumerate(VIDEOS):
        with av.open(str(folder / f"seed-{number}"), "w", container, options) as file:
            stream = file.add_stream(codec, 25, {"g": "4", "bf": "2"}, width=32, height=32)
            for level in range(0, 100, 10):
                file.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((32, 32, 3), level, np.uint8))))
            file.mux(stream.encode())


def seeds():
    """A column and its writer's options. Most are uncompressed, so that a changed byte reaches the decoder."""
    for name, version, has_dictionary in itertools.product(COLUMNS, ["1.0", "2.0"], [False, True]):
        yield name, {"data_page_version": version, "use_dictionary": has_dictionary, "write_page_index": has_dictionary}
    for name, encoding in ENCODINGS:
        yield name, {"column_encoding": encoding}
    for name, codec in itertools.product(["list", "int64"], ["snappy", "zstd", "lz4", "gzip", "brotli"]):
        yield name, {"compression": codec, "data_page_size": 1 << 20}
    yield "list", {"write_page_checksum": True, "row_group_size": 25}


if __name__ == "__main__":
    folder = Path(__file__).parent / "corpus" / "parquet"
    folder.mkdir(parents=True, exist_ok=True)
    usual = {"compression": "none", "use_dictionary": False, "data_page_size": 100, "write_batch_size": 16}
    for number, (name, options) in enumerate(seeds()):
        pq.write_table(
            pa.table({"x": COLUMNS[name]}),
            folder / f"seed-{number}-{name}.parquet",
            store_schema=name in ("nested", "fixed", "binary", "category"),
            use_deprecated_int96_timestamps=True,
            write_statistics=False,
            **usual | options,
        )
    for name, notes, values in EXTENSIONS:
        field = pa.field("x", values.type, metadata={"ARROW:extension:name": name, "ARROW:extension:metadata": notes})
        pq.write_table(pa.table([values], schema=pa.schema([field])), folder / f"seed-{name}.parquet", **usual)
    write_videos(folder.with_name("video"))
    folder = folder.with_name("text")
    folder.mkdir(exist_ok=True)
    for (number, text), choice in itertools.product(enumerate(TEXTS), range(24)):
        (folder / f"seed-{number}-{choice}").write_bytes(bytes([choice]) + text.encode())
    folder = folder.with_name("shard")
    folder.mkdir(exist_ok=True)
    for tar_format in [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]:
        (folder / f"seed-{tar_format}").write_bytes(shard(tar_format))
    (folder / "seed-gzip").write_bytes(gzip.compress(shard(tarfile.GNU_FORMAT), 0))
    folder = folder.with_name("coco")
    folder.mkdir(exist_ok=True)
    for number, annotation in enumerate(ANNOTATIONS):
        lists = {
            "images": [{"id": 7, "file_name": "a.jpg", "height": 4, "width": 4}],
            "annotations": [annotation | {"image_id": 7}],
            "categories": [{"id": 1, "name": "a"}],
        }
        (folder / f"seed-{number}").write_text(json.dumps(lists))
