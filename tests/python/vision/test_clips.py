"""Clips of whole videos."""

import pickle
import struct
import subprocess
import sys
import tarfile
from fractions import Fraction
from itertools import pairwise

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
from PIL import Image
from servers import counting, serving
from videos import decoded, difference, numbered_frame, numbers, write_video

COUNT = 40
OPEN_GROUPS = {"options": {"x264-params": "open-gop=1:b-adapt=0", "g": "10"}}
UNEVEN = {"ticks": np.cumsum(np.arange(COUNT) % 5 + 1).tolist()}
KINDS = {
    "h264.mp4": {},
    "h264.mov": OPEN_GROUPS,
    "h264.mkv": OPEN_GROUPS,
    "h264.avi": {},
    "h264.open.avi": OPEN_GROUPS,
    "h264.uneven.mp4": UNEVEN,
    "h264.uneven.mkv": UNEVEN,
    "h264.hidden.mp4": {"start": -5},
    "hevc.mov": {},
    "hevc.mkv": {},
    "av1.webm": {"options": {"g": "16"}},
    "vp9.mp4": {},
    "vp9.odd.mp4": {"size": (71, 101)},
    "vp9.odd-height.mp4": {"size": (71, 100)},
    "vp9.webm": UNEVEN,
    "vp9.live.webm": {"muxer": {"live": "1"}},
    "vp9.delayed.webm": {"options": {"deadline": "good", "cpu-used": "5", "auto-alt-ref": "1", "lag-in-frames": "16"}},
    "vp8.webm": {},
    "mpeg4.mp4": {},
    "mpeg4.mov": {},
    "mpeg4.mkv": {},
    "mpeg4.avi": {},
    "mpeg4.uneven.avi": UNEVEN | {"options": {"bf": "0"}},
    "mjpeg.avi": {"pix_fmt": "yuvj422p"},
    "mjpeg.mov": {"pix_fmt": "yuvj420p"},
}


def load(cells, image, **options):
    return next(iter(sheaf.Loader({"video": cells}, len(cells), decode={"video": image}, **options)))


def clip_of(path, **options):
    """The real frames of one clip."""
    batch = load([path.name], sheaf.Image(root=path.parent, **options))
    return batch["video"][0][batch["video_mask"][0]]


def check_against_pyav(path):
    """All frames at once, and then clips that start anywhere, which skip and seek."""
    expected = decoded(path)
    whole = clip_of(path, frames=len(expected) + 3)
    assert numbers(whole).tolist() == numbers(expected).tolist()
    assert difference(whole, expected) < 2
    image = sheaf.Image(expected.shape[2:], crop="random", frames=3, every=4)
    for clip in load([path.read_bytes()] * 40, image)["video"]:
        starts = np.flatnonzero(numbers(whole) == numbers(clip[0]))
        assert any(np.array_equal(clip, whole[start : start + 9 : 4]) for start in starts)
    return numbers(whole).tolist()


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    path = tmp_path_factory.mktemp("clips") / "a.mp4"
    return write_video(path, range(COUNT), muxer={"movflags": "faststart"})


@pytest.mark.parametrize("name", KINDS)
def test_clips_are_the_frames_that_pyav_gives(tmp_path, name):
    path = write_video(tmp_path / name, range(COUNT), name.split(".")[0], **KINDS[name])
    assert check_against_pyav(path) == list(range(5 if "hidden" in name else 0, COUNT))


def remux(source, path, change):
    """Writes the packets that `change` makes of the list of the source's."""
    with av.open(str(source)) as old, av.open(str(path), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0], opaque=True)
        stream.time_base = old.streams.video[0].time_base
        for packet in change([packet for packet in old.demux() if packet.size]):
            packet.stream = stream
            new.mux(packet)
    return path


@pytest.mark.parametrize("name", ["h264.mkv", "hevc.mp4", "mpeg4.avi"])
def test_a_video_that_was_cut_at_an_open_group_starts_where_pyavs_does(tmp_path, name):
    def from_an_open_key(packets):
        is_open = [one.is_keyframe and after.pts < one.pts for one, after in pairwise(packets)]
        return packets[is_open.index(True) :]

    codec = name.split(".")[0]
    source = write_video(tmp_path / f"source.{name}", range(COUNT), codec, **(OPEN_GROUPS if codec == "h264" else {}))
    assert check_against_pyav(remux(source, tmp_path / name, from_an_open_key))[0] > 0


def test_b_frames_that_divx_packed_come_in_their_order(tmp_path):
    def packed(packets):
        """Each B-frame moves up by one packet, and a frame that is not coded takes the last place."""
        contents = [bytes(packet) for packet in packets]
        kinds = [data[data.index(b"\0\0\1\xb6") + 4] >> 6 for data in contents] + [0]
        out = list(contents)
        for at, data in enumerate(contents):
            if kinds[at] == 2:
                out[at - 1] = data if kinds[at - 1] == 2 else contents[at - 1] + data
                out[at] = b"\0\0\1\xb6\x50\x4f"
        for data, old in zip(out, packets, strict=True):
            packet = av.Packet(data.replace(b"\0\0\1\xb3", b"\0\0\1\xb2DivX503b1393p\0\0\1\xb3"))
            packet.pts = packet.dts = old.dts
            packet.time_base, packet.is_keyframe = old.time_base, old.is_keyframe
            yield packet

    source = write_video(tmp_path / "source.avi", range(COUNT), "mpeg4")
    assert check_against_pyav(remux(source, tmp_path / "a.avi", packed)) == list(range(COUNT))


def element(name, *contents):
    """A Matroska element. A number among its contents takes two bytes."""
    body = b"".join(part.to_bytes(2, "big") if isinstance(part, int) else part for part in contents)
    return bytes.fromhex(name) + (1 << 28 | len(body)).to_bytes(4, "big") + body


def test_packets_whose_first_bytes_mkv_stores_once_are_whole(video, tmp_path):
    with av.open(str(video)) as file:
        record = file.streams.video[0].codec_context.extradata
        blocks = [
            element("a3", b"\x81", packet.pts // 16, bytes([128 * packet.is_keyframe]), bytes(packet)[2:])
            for packet in file.demux()
            if packet.size
        ]
    stripping = element("6d80", element("6240", element("5034", element("4254", 3), element("4255", b"\0\0"))))
    size = element("e0", element("b0", 96), element("ba", 64))
    codec = element("86", b"V_MPEG4/ISO/AVC") + element("63a2", record)
    tracks = element("1654ae6b", element("ae", element("d7", 1), element("83", 1), codec, size, stripping))
    segment = element("18538067", tracks, element("1f43b675", element("e7", 0), *blocks))
    (path := tmp_path / "a.mkv").write_bytes(element("1a45dfa3", element("4282", b"matroska")) + segment)
    assert check_against_pyav(path) == list(range(COUNT))


def with_edits(path, edits):
    """A copy whose edit list shows these (first frame, milliseconds). Its index is last, so no offset moves."""
    contents = bytearray(write_video(path, range(COUNT), rate=25).read_bytes())
    at = contents.rindex(b"elst") - 4
    (origin,) = struct.unpack_from(">i", contents, at + 20)
    entries = b"".join(struct.pack(">Iii", length, origin + 512 * first, 1 << 16) for first, length in edits)
    contents[at + 12 : at + 28] = struct.pack(">I", len(edits)) + entries
    for name in [b"moov", b"trak", b"edts", b"elst"]:
        start = contents.rindex(name) - 4
        struct.pack_into(">I", contents, start, struct.unpack_from(">I", contents, start)[0] + len(entries) - 12)
    path.write_bytes(contents)
    return path


@pytest.mark.parametrize("edits", [[(3, 800)], [(14, 810)], [(2, 400), (27, 400)], [(25, 400), (1, 280)]])
def test_an_edit_list_chooses_the_frames(tmp_path, edits):
    expected = [first + step for first, length in edits for step in range(-(-length // 40))]
    assert check_against_pyav(with_edits(tmp_path / "a.mp4", edits)) == expected


@pytest.mark.parametrize("name", ["a.mov", "a.mkv"])
def test_a_clip_is_turned_upright_and_skips_audio(tmp_path, name):
    with av.open(str(path := tmp_path / name), "w") as file:
        audio = file.add_stream("aac", 48000, layout="mono")
        stream = file.add_stream("libx264", 30, width=96, height=64)
        stream.set_display_rotation(90)
        for number in range(6):
            sound = av.AudioFrame.from_ndarray(np.sin(np.arange(1600, dtype="f4"))[None], "fltp", "mono")
            sound.sample_rate, sound.pts, sound.time_base = 48000, 1600 * number, Fraction(1, 48000)
            file.mux(audio.encode(sound) + stream.encode(av.VideoFrame.from_ndarray(numbered_frame(number))))
        file.mux(audio.encode() + stream.encode())
    assert difference(clip_of(path, frames=6), np.rot90(decoded(path), axes=(2, 3))) < 2


@pytest.mark.parametrize(
    ("frames", "every", "expected"),
    [
        (4, 3, [15, 18, 21, 24]),
        (1, 7, [19]),
        (1, None, [19]),
        (7, None, np.linspace(0, COUNT - 1, 7).round().tolist()),
        (4, 13, [0, 13, 26, 39]),
        (4, 15, [0, 15, 30]),
        (50, None, list(range(COUNT))),
        (3, 2**62, [0]),
    ],
)
def test_a_clip_is_the_middle_or_is_spread_and_a_short_one_is_padded(video, frames, every, expected):
    image = sheaf.Image(frames=frames, every=every, root=video.parent, dtype="float32", mean=0.5, channels="last")
    batch = load([video.name], image)
    (clip,), (mask,) = batch["video"], batch["video_mask"]
    assert mask.tolist() == [at < len(expected) for at in range(frames)]
    assert numbers((clip[mask].transpose(0, 3, 1, 2) + 0.5) * 255).tolist() == expected
    assert not clip[~mask].any() and batch["video_size"].tolist() == [[64, 96]]


def test_a_random_crop_starts_anywhere_and_cuts_every_frame_alike(video):
    image = sheaf.Image((16, 24), crop="random", flip=0.5, frames=3, every=17, boxes=True, root=video.parent)
    batch, whole = load([video.name] * 120, image), clip_of(video, frames=COUNT)
    starts = []
    for clip, (top, left, height, width), flipped in zip(
        batch["video"], batch["video_box"], batch["video_flipped"], strict=True
    ):
        cut = whole[..., top : top + height, left : left + width][..., :: -1 if flipped else 1]
        starts += [start for start in range(COUNT) if np.array_equal(cut[start : start + 35 : 17], clip)]
    assert len(starts) == 120 and set(starts) == set(range(6)) and np.bincount(starts).min() > 8


def test_a_resized_clip_is_each_frame_resized(video):
    small = [Image.fromarray(frame.transpose(1, 2, 0)).resize((48, 32), Image.BILINEAR) for frame in decoded(video)]
    assert difference(clip_of(video, frames=COUNT, resize=32), np.stack(small).transpose(0, 3, 1, 2)) < 2


def test_augmentations_are_drawn_once_for_a_clip(tmp_path):
    still = write_video(tmp_path / "a.avi", [5] * 4, "mjpeg", pix_fmt="yuvj420p", options={"qmin": "3"})
    assert (decoded(still) == decoded(still)[0]).all()
    recipe = {"crop": "random_resized", "flip": 0.5, "policy": "trivial", "jitter": 0.4, "blur": 0.5, "erase": 0.5}
    clips = load([still.read_bytes()] * 12, sheaf.Image(24, frames=4, **recipe))["video"]
    assert (clips == clips[:, :1]).all() and len(np.unique(clips, axis=0)) == 12


def test_videos_are_bucketed_by_their_shapes(video, tmp_path):
    tall = write_video(tmp_path / "a.mkv", range(5), size=(96, 64))
    data = {"id": np.arange(4), "video": [video.read_bytes(), tall.read_bytes()] * 2}
    image = sheaf.Image([(16, 24), (24, 16)], frames=2)
    batches = sheaf.Loader(data, 2, bucket="video", decode={"video": image})
    found = {tuple(batch["id"].tolist()): batch["video"].shape[1:] for batch in batches}
    assert found == {(0, 2): (2, 3, 16, 24), (1, 3): (2, 3, 24, 16)}


def test_batches_do_not_depend_on_threads_cached_frames_or_a_resume(video, tmp_path):
    other = write_video(tmp_path / "b.webm", range(100, 120), "vp9")
    cells = {"video": [video.read_bytes(), other.read_bytes()] * 4}
    image = sheaf.Image(16, resize=24, crop="random_resized", flip=0.5, frames=4, every=2)

    def loader(cache=None, **options):
        return sheaf.Loader(sheaf.Dataset(cells, cache=cache), 2, shuffle=True, decode={"video": image}, **options)

    def epochs(loader):
        return np.stack([batch["video"] for epoch in range(2) for batch in loader.epoch(epoch)])

    expected = epochs(loader(threads=1))
    assert not np.array_equal(expected[:4], expected[4:])
    for other in [loader(threads=3), loader(tmp_path / "cache", memory=200_000), pickle.loads(pickle.dumps(loader()))]:
        assert np.array_equal(epochs(other), expected)
    first, second = loader(), loader()
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert np.array_equal(next(iter(second))["video"], expected[1])


def test_structs_and_lists_of_videos_of_several_sizes_are_padded(video, tmp_path):
    small = write_video(tmp_path / "b.mkv", [7, 8], size=(32, 80))
    cells = [[{"bytes": video.read_bytes(), "path": "x.mp4"}, {"bytes": None, "path": "b.mkv"}], []]
    loader = sheaf.Loader(pa.table({"video": cells}), 2, decode={"video": sheaf.Image(frames=3, root=tmp_path)})
    (batch,) = loader
    assert batch["video"].shape == (2, 2, 3, 3, 64, 96) and set(batch) == set(loader.spec)
    assert batch["video_mask"].sum(-1).tolist() == [[3, 2], [0, 0]]
    assert batch["video_size"][0].tolist() == [[64, 96], [32, 80]]
    assert difference(batch["video"][0, 1, :2, :, :32, :80], decoded(small)) < 2
    assert not batch["video"][0, 1, :, :, 32:].any() and not batch["video"][1].any()


def test_members_of_a_tar_shard_are_videos(video, tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as shard:
        shard.add(video, "one.mp4")
        shard.add(write_video(tmp_path / "b.mp4", range(50, 53), "vp9"), "two.mp4")
    (batch,) = sheaf.Loader(tmp_path / "a.tar", 2, decode={"mp4": sheaf.Image(frames=2)})
    assert numbers(batch["mp4"]).tolist() == [[0, COUNT - 1], [50, 52]]


def test_a_cell_with_a_start_and_a_duration_is_that_part_of_the_video(tmp_path):
    write_video(tmp_path / "a.mkv", range(COUNT))
    parts = [(10 / 30, 0.2), (1.2, None), (0.11, 0.001)]
    cells = [{"path": "a.mkv", "start": start, "duration": duration} for start, duration in parts]
    batch = load(cells, sheaf.Image(frames=8, root=tmp_path))
    found = [numbers(clip[mask]).tolist() for clip, mask in zip(batch["video"], batch["video_mask"], strict=True)]
    assert found == [[10, 11, 12, 13, 14, 15], [36, 37, 38, 39], [3]]
    with pytest.raises(sheaf.errors.DamagedFileError, match=r"a\.mkv.*ends at 1\.33"):
        load([{"path": "a.mkv", "start": 1.4, "duration": 1.0}], sheaf.Image(frames=8, root=tmp_path))
    batch = load([cells[0] | {"start": -1.0}, cells[0]], sheaf.Image(frames=8, root=tmp_path, damaged="mask"))
    assert batch["video_mask"].sum(axis=1).tolist() == [0, 6]


def test_only_the_packets_that_a_clip_needs_are_decoded(video, tmp_path):
    with av.open(str(video)) as file:
        keys = [packet.pos for packet in file.demux() if packet.is_keyframe]
    contents = bytearray(video.read_bytes())
    contents[keys[0] : keys[1]] = bytes(keys[1] - keys[0])
    contents[keys[2] :] = bytes(len(contents) - keys[2])
    batch = load([bytes(contents)], sheaf.Image(frames=3, every=3))
    assert numbers(batch["video"][0]).tolist() == [16, 19, 22]


def test_remote_clips_are_read_by_ranges(tmp_path, monkeypatch):
    path = write_video(tmp_path / "a.mp4", range(400), options={"crf": "1", "preset": "ultrafast"})
    other = write_video(tmp_path / "b.mkv", range(COUNT))
    sent = []
    with serving(monkeypatch) as serve:
        url = serve(counting(sent), {f"/videos/{file.name}": file.read_bytes() for file in [path, other]}) + "/videos"
        image = sheaf.Image(frames=3, every=8, root=url, damaged="mask")
        assert numbers(load(["a.mp4"], image)["video"]).tolist() == [[191, 199, 207]]
        assert sum(sent) < path.stat().st_size / 4
        batch = load(["missing.mp4", "b.mkv"], image)
    assert batch["video_mask"].sum(-1).tolist() == [0, 3] and numbers(batch["video"][1]).tolist() == [11, 19, 27]


def audio_only(path):
    with av.open(str(path), "w") as file:
        stream = file.add_stream("aac", 48000, layout="mono")
        sound = av.AudioFrame.from_ndarray(np.zeros((1, 4096), "f4"), "fltp", "mono")
        sound.sample_rate = 48000
        file.mux(stream.encode(sound) + stream.encode())
    return path.read_bytes()


def claiming(contents, box, offset, layout, *values):
    contents = bytearray(contents)
    struct.pack_into(layout, contents, contents.rindex(box) + offset, *values)
    return bytes(contents)


def test_bad_videos_are_errors_that_say_where_or_are_masked(video, tmp_path, capfd):
    whole = video.read_bytes()
    mkv, avi = (write_video(tmp_path / name, range(COUNT), "mpeg4").read_bytes() for name in ["a.mkv", "a.avi"])
    (tmp_path / "a.mp4").write_bytes(whole)
    cases = [
        (None, "found a null"),
        (b"", "not an MP4, MOV, MKV, WebM or AVI"),
        (f"ffconcat version 1.0\nfile {tmp_path}/a.mp4\n".encode(), "not an MP4"),
        (f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{tmp_path}/a.mp4\n#EXT-X-ENDLIST\n".encode(), "not an MP4"),
        (whole[:-200], "truncated"),
        (mkv[:-500], "truncated"),
        (avi[:-2000], "truncated"),
        (mkv[:4] + bytes(100), "damaged"),
        (audio_only(tmp_path / "b.mp4"), "no video track"),
        (audio_only(tmp_path / "b.mkv"), "no video track"),
        (claiming(whole, b"avc1", 28, ">HH", 60_000, 60_000), "limit of 2\\^26 pixels"),
        (claiming(avi, b"strf", 12, "<II", 60_000, 60_000), "limit of 2\\^26 pixels"),
        (claiming(whole, b"stsz", 8, ">II", 1, 1 << 24), "damaged"),
    ]
    for cell, words in cases:
        pq.write_table(pa.table({"video": [whole, cell]}), tmp_path / "a.parquet")
        with pytest.raises(sheaf.SheafError, match=rf"a\.parquet.*'video', row 1.*{words}"):
            list(sheaf.Loader(tmp_path / "a.parquet", 2, decode={"video": sheaf.Image(8, frames=4)}))
    batch = load([whole, *(cell for cell, _ in cases)], sheaf.Image(8, frames=4, damaged="mask"))
    assert batch["video_mask"][0].all() and not batch["video_mask"][1:].any() and not batch["video"][1:].any()
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("name", "muxer"),
    [
        ("h264.mp4", {}),
        ("hevc.mp4", {"movflags": "frag_keyframe+empty_moov"}),
        ("mpeg4.mov", {}),
        ("vp9.webm", {}),
        ("h264.mkv", {}),
        ("mpeg4.avi", {}),
        ("h264.avi", {}),
    ],
)
def test_changed_bytes_give_a_clip_or_are_masked(tmp_path, name, muxer):
    path = write_video(tmp_path / name, range(14), name.split(".")[0], size=(32, 32), muxer=muxer)
    whole, rng = np.frombuffer(path.read_bytes(), np.uint8), np.random.default_rng(0)
    cells = np.tile(whole, (300, 1))
    # Padding is not worth changing.
    places = np.flatnonzero(np.convolve(whole > 0, np.ones(9), "same"))
    for cell in cells:
        cell[rng.choice(places, 3)] = rng.choice([0, 1, 127, 255], 3)
    batch = load([cell.tobytes() for cell in cells], sheaf.Image(resize=(4, 4), frames=5, damaged="mask"))
    assert 10 < batch["video_mask"][:, 0].sum() < 295


@pytest.mark.parametrize(
    ("options", "words"),
    [({"every": 2}, "every needs frames"), ({"frames": 0}, "frames"), ({"frames": 2, "every": 0}, "every")],
)
def test_options_that_make_no_clip_are_rejected(options, words):
    with pytest.raises(ValueError, match=words):
        sheaf.Image(**options)


def test_a_video_without_frames_and_a_frame_with_them_name_the_fix(video):
    with pytest.raises(ValueError, match=r"Image\(frames=16\)"):
        load([video.read_bytes()], sheaf.Image())
    with pytest.raises(ValueError, match="leave frames out"):
        load([{"path": "a.mp4", "timestamp": 0.0}], sheaf.Image(frames=2, root=video.parent))


def test_the_command_draws_a_clip_in_a_row_of_the_sheet(tmp_path):
    write_video(tmp_path / "videos/walk/a.mp4", range(9))
    flags = ["--format=videos", "--decode=video", "--frames=3", "--frame-every=2", f"--sheet={tmp_path}/a.png"]
    subprocess.check_output([sys.executable, "-m", "sheaf", "batch", tmp_path / "videos", *flags])
    sheet = np.asarray(Image.open(tmp_path / "a.png")).transpose(2, 0, 1)
    assert [numbers(sheet[:, 2:66, left : left + 96]) for left in [2, 100, 198]] == [2, 4, 6]


@pytest.mark.parametrize("pad", [sheaf.Pad(fill="edge"), sheaf.Pad(side="left")])
def test_a_pad_that_a_clip_would_ignore_is_rejected(pad):
    with pytest.raises(ValueError, match="each cell here is one clip"):
        sheaf.Loader({"video": [b""]}, 1, decode={"video": sheaf.Image(8, frames=4)}, pad={"video": pad})


def test_pad_names_the_mask_of_a_clip(tmp_path):
    write_video(tmp_path / "short.mp4", range(3))
    cells, image = ["short.mp4"], sheaf.Image(8, frames=4, root=tmp_path)
    batch = load(cells, image, pad={"video": sheaf.Pad(mask="real")})
    assert list(batch) == ["video", "real"] and batch["real"].tolist() == [[True, True, True, False]]
    with pytest.raises(ValueError, match=r"pad=\{'video': Pad\(mask='real'\)\}"):
        load(cells, image, pad=sheaf.Pad(mask="real"))
