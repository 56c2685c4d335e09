"""Writes the small files that the fuzzer starts from: python fuzz/seeds.py"""

import gzip
import io
import itertools
import json
import pickle
import struct
import tarfile
import tempfile
from decimal import Decimal
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import sheaf
from PIL import Image

REPOSITORY = Path(__file__).parent.parent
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


def tar_file(tar_format):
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


CLIPS = [
    *(("wav", codec, 8000, {}) for codec in ["pcm_s16le", "pcm_s24le", "pcm_f32le", "pcm_mulaw", "adpcm_ima_wav"]),
    ("wav", "pcm_u8", 11025, {"rf64": "always"}),
    ("aiff", "pcm_s16be", 8000, {}),
    ("flac", "flac", 8000, {"metadata_header_padding": "0"}),
    ("mp3", "libmp3lame", 8000, {}),
    ("mp3", "libmp3lame", 32000, {"write_xing": "0", "id3v2_version": "0"}),
    ("ogg", "libopus", 8000, {}),
    ("ogg", "vorbis", 8000, {}),
    ("adts", "aac", 8000, {}),
    ("ipod", "aac", 8000, {}),
    ("ipod", "alac", 8000, {}),
    ("mp4", "aac", 8000, {"movflags": "frag_keyframe+empty_moov"}),
    ("webm", "libopus", 8000, {}),
]
IMAGES = [
    *(("JPEG", "RGB", {"subsampling": subsampling}) for subsampling in range(3)),
    ("JPEG", "RGB", {"restart_marker_blocks": 2, "xmp": b'<a tiff:Orientation="3"/>'}),
    ("JPEG", "RGB", {"progressive": True}),
    *(("JPEG", mode, {}) for mode in ["L", "CMYK"]),
    *(("PNG", mode, {}) for mode in ["1", "P", "LA", "RGB", "I;16"]),
    *(("TIFF", mode, {}) for mode in ["P", "RGB", "YCbCr", "I;16", "I", "F"]),
    ("TIFF", "F", {"compression": "tiff_lzw"}),
    ("WEBP", "RGB", {}),
    ("WEBP", "RGBA", {"lossless": True}),
    ("BMP", "P", {}),
    ("GIF", "P", {}),
]
EXPRESSIONS = [
    "n + 1 > i8 * 2 AND NOT b OR x IS NULL",
    "i // n % 3 - u / 0.25",
    "CASE WHEN n > 1 THEN f ELSE -x END",
    "CASE kind WHEN 'a' THEN 1 WHEN '' THEN NULL END",
    "coalesce(nullif(i8, -1), least(n, 2.5), greatest(u, 1))",
    "round(x, -2) + pow(abs(f), 2) + ln(n) + sign(i) + round(i, -1)",
    "TRY_CAST(s AS INTEGER) IS DISTINCT FROM x::UTINYINT",
    "CAST(t AS VARCHAR) || upper(substr(s, -2, n)) || replace(trim(kind), 'a', 'bb')",
    "s LIKE '%é_' OR kind NOT ILIKE 'A%'",
    "code IN ('a', 'c', NULL) AND i NOT IN (1, 2.5) AND code < 2",
    "spelled BETWEEN '2000-01-01' AND DATE '2024-02-01'",
    "year(d) + week(z) + dayofweek(t) + epoch(span)",
    "d + n - DATE '2024-01-31'",
    "z - TIMESTAMP '2024-01-31 09:30:00' > span",
    "if(length(list) > 0, list * n, 0)",
    "TRY_CAST(z AS DATE) = spelled::DATE AND t::TIME IS NOT NULL",
]


def written(write, *arguments, **options):
    """The bytes that a function writes to the file that is its first argument."""
    write(file := io.BytesIO(), *arguments, **options)
    return file.getvalue()


def with_choices(files, choices):
    """Each file after each first byte, by which a target chooses its options."""
    return (bytes([choice]) + file for file, choice in itertools.product(files, choices))


def extension_tables():
    for name, notes, values in EXTENSIONS:
        field = pa.field("x", values.type, metadata={"ARROW:extension:name": name, "ARROW:extension:metadata": notes})
        yield pa.table([values], schema=pa.schema([field]))


def parquet_options():
    """A column and its writer's options. Most are uncompressed, so that a changed byte reaches the decoder."""
    for name, version, has_dictionary in itertools.product(COLUMNS, ["1.0", "2.0"], [False, True]):
        yield name, {"data_page_version": version, "use_dictionary": has_dictionary, "write_page_index": has_dictionary}
    for name, encoding in ENCODINGS:
        yield name, {"column_encoding": encoding}
    for name, codec in itertools.product(["list", "int64"], ["snappy", "zstd", "lz4", "gzip", "brotli"]):
        yield name, {"compression": codec, "data_page_size": 1 << 20}
    yield "list", {"write_page_checksum": True, "row_group_size": 25}


def parquet():
    def write(file, table, **options):
        usual = {"compression": "none", "use_dictionary": False, "data_page_size": 100, "write_batch_size": 16}
        pq.write_table(table, file, use_deprecated_int96_timestamps=True, write_statistics=False, **usual | options)

    for name, options in parquet_options():
        has_schema = name in ("nested", "fixed", "binary", "category")
        yield written(write, pa.table({"x": COLUMNS[name]}), store_schema=has_schema, **options)
    yield from (written(write, table) for table in extension_tables())


def arrow():
    def write(file, new_writer, table, compression):
        with new_writer(file, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
            writer.write_table(table, max_chunksize=25)

    views = [COLUMNS["string"].cast(pa.string_view()), pa.array([[1], None, []], pa.list_view(pa.int8()))]
    others = [pa.nulls(3), pa.RunEndEncodedArray.from_arrays([2, 5], [1.5, None])]
    tables = [pa.table({"x": column}) for column in [*COLUMNS.values(), *views, *others]]
    for table, new_writer in itertools.product([*tables, *extension_tables()], [pa.ipc.new_file, pa.ipc.new_stream]):
        yield written(write, new_writer, table, None)
    for name, compression in itertools.product(["list", "category"], ["lz4", "zstd"]):
        yield written(write, pa.ipc.new_file, pa.table({"x": COLUMNS[name]}), compression)


def arrays():
    numbers = np.arange(24).reshape(12, 2)
    records = np.zeros(12, [("a", "<i2", (2,)), ("b", [("c", ">f4"), ("d", "U2")])])
    all_arrays = [numbers.astype(dtype) for dtype in ["?", "u1", ">i4", "f2", "U3", "S2", "M8[D]", "m8[ms]"]]
    for array in [*all_arrays, records, np.asfortranarray(numbers.reshape(4, 3, 2)), np.zeros((3, 0))]:
        yield written(np.save, array)
    for save in [np.savez, np.savez_compressed]:
        yield written(save, x=numbers, y=records, scalar=1)


def tokens():
    def index(code, width, firsts):
        """Of four sequences in the target's file of 240 bytes."""
        header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code, 4, len(firsts))
        lengths = [size // width for size in [40, 0, 120, 80]]
        return header + struct.pack(f"<4i4q{len(firsts)}q", *lengths, 0, 40, 40, 160, *firsts)

    yield from with_choices([index(8, 2, [0, 1, 4]), index(4, 4, []), index(5, 8, [0, 1, 2, 3, 4])], range(2))
    yield from with_choices([(np.arange(20) % 3).astype(dtype).tobytes() for dtype in ["u2", "i4", "i8"]], range(2, 6))


def text():
    return with_choices([text.encode() for text in TEXTS], range(24))


def shard():
    yield from map(tar_file, [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
    yield gzip.compress(tar_file(tarfile.GNU_FORMAT), 0)


def coco():
    for annotation in ANNOTATIONS:
        lists = {
            "images": [{"id": 7, "file_name": "a.jpg", "height": 4, "width": 4}],
            "annotations": [annotation | {"image_id": 7}],
            "categories": [{"id": 1, "name": "a"}],
        }
        yield json.dumps(lists).encode()


def image():
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (70, 66, 3), np.uint8))
    exif = Image.Exif()
    exif[274] = 6
    for kind, mode, options in IMAGES:
        small = noise.resize((35, 19) if kind == "JPEG" else (9, 5))
        small = (small.convert("L") if mode == "I;16" else small).convert(mode)
        turned = {} if "xmp" in options else {"exif": exif}
        yield from with_choices([written(small.save, kind, **options | turned)], range(8))
    # Only a JPEG of 8 KiB or more has its row offsets cached.
    yield from with_choices([written(noise.save, "JPEG", quality=99, subsampling=0)], [1, 2])


def audio():
    def write(file, container, codec, rate, options):
        tone = np.tile(np.sin(np.arange(1600, dtype=np.float32) / 9) / 4, (2, 1))
        frame = av.AudioFrame.from_ndarray(tone, "fltp", "stereo")
        frame.sample_rate = 8000
        frame.pts = 0
        layout = "stereo" if codec in ("vorbis", "pcm_u8", "flac") else "mono"
        with av.open(file, "w", container, options) as output:
            stream = output.add_stream(codec, rate, {"strict": "experimental"}, layout=layout)
            output.mux(stream.encode(frame))
            output.mux(stream.encode())

    return with_choices([written(write, *clip) for clip in CLIPS], range(4))


def video():
    for container, codec, options in VIDEOS:
        # `faststart` opens the file again by its name.
        with tempfile.NamedTemporaryFile() as file:
            with av.open(file.name, "w", container, options) as output:
                stream = output.add_stream(codec, 25, {"g": "4", "bf": "2"}, width=32, height=32)
                for level in range(0, 100, 10):
                    output.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((32, 32, 3), level, np.uint8))))
                output.mux(stream.encode())
            yield file.read()


def expression():
    return map(str.encode, EXPRESSIONS)


def state():
    histories = [[[1, 2]], [[3, 1], [2, 1]], [[2, 1], [4, 1], [1, 1]]]
    for choice in range(128):
        versions = {"format_version": 2, "order_version": [3, 3, 2, 3, 1][choice % 5]}
        place = {"epoch": 1, "history": histories[choice % 3], "even": [0][: choice // 64]}
        yield bytes([choice]) + json.dumps(versions | place).encode()
    for name in ["state-v1.jsonl", "state-v2.jsonl"]:
        lines = (REPOSITORY / "tests/kept" / name).read_text().splitlines()
        yield from with_choices([json.dumps(json.loads(line)["state"]).encode() for line in lines[:12]], [7])


def preparation():
    sales = sheaf.Dataset(REPOSITORY / "data/sales.parquet").head(40)
    regions = sheaf.Dataset({"region": ["north", "south"], "people": [0.5, 2.0]})
    for data in [
        sales.select({"y": "sales", "shop": "store"}).scale(["y"]),
        sales.encode(["region"], sheaf.Vocabulary(buckets=3)).encode(
            ["store"], sheaf.Vocabulary(unknown=0, reserved=1)
        ),
        sales.stack("x", ["sales", "price"]).scale(["x"], fill=0),
        sales.encode(["region"]).stack("x", ["region", "price"]),
        sales.compute({"y": "ln(1 + sales) * price", "late": "month(day) > 1"}).drop("price"),
        sales.join(regions, "region", missing="null"),
        sheaf.Dataset(sales, spec={"price": sheaf.BoundedSpec((), "float32", minimum=0, maximum=99)}).number("row"),
    ]:
        yield data.preparation.to_json().encode()


if __name__ == "__main__":
    targets = [arrays, arrow, audio, coco, expression, image, parquet, preparation, shard, state, text, tokens, video]
    for target in targets:
        folder = REPOSITORY / "fuzz/corpus" / target.__name__
        folder.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(target()):
            (folder / f"seed-{number}").write_bytes(seed)
