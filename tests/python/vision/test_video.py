"""Frames of videos, by their time."""

import os
import struct
import subprocess
import sys
from fractions import Fraction

import av
import numpy as np
import pytest
import sheaf
from PIL import Image
from servers import counting, serving
from videos import decoded, difference, numbered_frame, numbers, write_video

COUNT = 60
FASTSTART = {"muxer": {"movflags": "faststart"}}
KINDS = {
    "av1": ("av1", {}),
    "av1, long groups": ("av1", {"options": {"g": "50"}}),
    "av1, index first": ("av1", FASTSTART),
    "av1, 10 bits": ("av1", {"pix_fmt": "yuv420p10le"}),
    "av1, odd size": ("av1", {"size": (71, 101)}),
    "h264": ("h264", {}),
    "h264, one group": ("h264", {"options": {"g": "250", "bf": "8", "b_strategy": "0"}}),
    "h264, open groups": ("h264", {"options": {"x264-params": "open-gop=1:b-adapt=0", "g": "10"}}),
    "h264, no edit list": ("h264", {"muxer": {"use_editlist": "0"}}),
    "h264, negative offsets": ("h264", {"muxer": {"movflags": "negative_cts_offsets"}}),
    "h264, fragments": ("h264", {"muxer": {"movflags": "frag_keyframe+empty_moov+default_base_moof"}}),
    "h264, 29.97": ("h264", {"rate": Fraction(30000, 1001)} | FASTSTART),
    "h264, an hour in": ("h264", {"start": 108_000}),
    "h264, odd size": ("h264", {"size": (71, 101), "pix_fmt": "yuv444p"}),
    "h264, cropped blocks": ("h264", {"size": (70, 102)}),
    "h264, 4:2:2": ("h264", {"pix_fmt": "yuv422p"}),
    "h264, full range": ("h264", {"pix_fmt": "yuvj420p"}),
    "h264, BT.709": ("h264", {"colorspace": 1}),
    "h264, RGB": ("libx264rgb", {"pix_fmt": "rgb24"}),
    "h264, SMPTE 240": ("h264", {"colorspace": 7, "color_range": 1}),
    "h264, gradual refresh": ("h264", {"options": {"x264-params": "intra-refresh=1:keyint=12:bframes=0"}}),
    "h264, 10 bits": ("h264", {"pix_fmt": "yuv420p10le"}),
    "h264, 10 bits in full range": ("h264", {"pix_fmt": "yuv422p10le", "color_range": 2, "colorspace": 9}),
    "hevc, 12 bits of grey": ("hevc", {"pix_fmt": "gray12le"}),
    "hevc": ("hevc", {}),
    "hevc, long groups": ("hevc", {"options": {"g": "40"}, "codec_tag": "hvc1"}),
    "hevc, grey": ("hevc", {"pix_fmt": "gray"}),
}


def cells(path, times):
    times = np.asarray(times, float)
    return {"id": np.arange(len(times)), "frame": {"path": [path.name] * len(times), "timestamp": times}}


def load(path, times, batch_size=7, image=None, root=None, **options):
    """The frames at `times`, in their order, whatever order they were read in."""
    decode = {"frame": sheaf.Image(root=root or path.parent, **image or {})}
    batches = list(sheaf.Loader(cells(path, times), batch_size, decode=decode, **options))
    order = np.argsort(np.concatenate([batch["id"] for batch in batches]))
    return np.concatenate([batch["frame"] for batch in batches])[order]


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("video") / "a.mp4", range(COUNT), **FASTSTART)


@pytest.mark.parametrize("kind", KINDS)
def test_every_frame_is_the_right_one_with_pyavs_pixels(tmp_path, kind):
    codec, settings = KINDS[kind]
    path = write_video(tmp_path / "a.mp4", range(COUNT), codec, **settings)
    times, expected = np.arange(COUNT) / float(settings.get("rate", 30)), decoded(path)
    in_order = load(path, times, threads=1)
    assert numbers(in_order).tolist() == list(range(COUNT))
    assert difference(in_order, expected) < 2
    for batch_size in [1, 9]:
        assert (load(path, times, batch_size, shuffle=True) == in_order).all()
    small = load(path, times, image={"resize": (48, 80)}, shuffle=True)
    resized = [Image.fromarray(frame.transpose(1, 2, 0)).resize((80, 48), Image.BILINEAR) for frame in expected]
    assert numbers(small).tolist() == list(range(COUNT))
    assert difference(small, np.stack(resized).transpose(0, 3, 1, 2)) < 2


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mkv", "h264"), ("a.webm", "vp9"), ("a.avi", "mpeg4"), ("a.avi", "h264")]
)
def test_frames_of_other_containers_are_found_by_their_times(tmp_path, name, codec):
    path = write_video(tmp_path / name, range(COUNT), codec)
    for options in [{"threads": 1}, {"shuffle": True}]:
        assert numbers(load(path, np.arange(COUNT) / 30, **options)).tolist() == list(range(COUNT))


def test_frames_that_an_edit_list_hides_are_not_counted(tmp_path):
    path = write_video(tmp_path / "a.mp4", range(COUNT), start=-5)
    assert numbers(decoded(path)).tolist() == list(range(5, COUNT))
    for image in [None, {"resize": 64}]:
        assert numbers(load(path, np.arange(COUNT - 5) / 30, image=image)).tolist() == list(range(5, COUNT))


def test_frames_an_hour_into_a_video_are_found(tmp_path):
    rate, path = Fraction(30000, 1001), tmp_path / "long.mp4"
    with (
        av.open(str(write_video(tmp_path / "a.mp4", range(COUNT), rate=rate))) as short,
        av.open(str(path), "w") as long,
    ):
        stream = long.add_stream_from_template(short.streams.video[0])
        packets = [(packet, packet.pts, packet.dts) for packet in short.demux() if packet.size]
        for shift in [0, 108_000]:
            for packet, pts, dts in packets:
                ticks = int(shift / rate / short.streams.video[0].time_base)
                copy = av.Packet(bytes(packet))
                copy.pts, copy.dts, copy.time_base = pts + ticks, dts + ticks, packet.time_base
                copy.is_keyframe, copy.duration, copy.stream = packet.is_keyframe, packet.duration, stream
                long.mux(copy)
    times = ((108_000 + np.arange(COUNT)) / float(rate)).astype(np.float32)
    assert numbers(load(path, times, shuffle=True)).tolist() == list(range(COUNT))


def test_a_frame_that_is_held_is_given_until_the_next_is_due(tmp_path):
    path = write_video(tmp_path / "a.mp4", range(8), ticks=[0, 1, 2, 3, 30, 31, 32, 33])
    assert numbers(load(path, np.array([3.6, 10, 29.3, 29.7]) / 30)).tolist() == [3, 3, 3, 4]


def copy_packets(source, path, muxer=None, **settings):
    with source, av.open(str(path), "w", options=muxer or {}) as file:
        stream = file.add_stream_from_template(source.streams.video[0], opaque=True)
        stream.time_base = source.streams.video[0].time_base
        for name, value in settings.items():
            setattr(stream.codec_context, name, value)
        for packet in source.demux():
            if packet.dts is not None:
                packet.stream = stream
                file.mux(packet)
    return path


@pytest.mark.parametrize("other", [{"colorspace": 1, "color_range": 2}, {"options": {"crf": "23"}}])
def test_a_frame_does_not_depend_on_the_video_decoded_before(tmp_path, other):
    plain = write_video(tmp_path / "a.mp4", range(12))
    second = write_video(tmp_path / "b.mp4", range(12), **other)
    (tmp_path / "list").write_text("ffconcat version 1.0\nfile a.mp4\nfile b.mp4\n")
    copy_packets(av.open(str(tmp_path / "list"), format="concat"), tmp_path / "joined.mp4")
    frames = {"path": ["joined.mp4", "a.mp4", "joined.mp4"] * 2, "timestamp": np.array([12, 0, 0, 23, 11, 11]) / 30}
    loader = sheaf.Loader({"x": frames}, 1, threads=1, decode={"x": sheaf.Image(root=tmp_path)})
    expected = np.concatenate([decoded(plain), decoded(second)])[[12, 0, 0, 23, 11, 11]]
    assert difference(np.concatenate([batch["x"] for batch in loader]), expected) < 2


def test_colours_that_only_the_container_names_are_used(video, tmp_path):
    colours = {"colorspace": 1, "color_range": 2, "color_primaries": 1, "color_trc": 1}
    path = copy_packets(av.open(str(video)), tmp_path / "a.mp4", {"movflags": "write_colr"}, **colours)
    assert difference(load(path, [0]), decoded(path)[:1]) < 2 < difference(load(path, [0]), decoded(video)[:1])


@pytest.mark.parametrize(
    ("matrix", "turn"),
    [
        ((0, 1, -1, 0), Image.ROTATE_270),
        ((0, -1, 1, 0), Image.ROTATE_90),
        ((-1, 0, 0, -1), Image.ROTATE_180),
        ((-1, 0, 0, 1), Image.FLIP_LEFT_RIGHT),
        ((0, 1, 1, 0), Image.TRANSPOSE),
    ],
)
def test_a_video_is_turned_as_its_container_asks(video, tmp_path, matrix, turn):
    contents, (a, b, c, d) = bytearray(video.read_bytes()), [value << 16 for value in matrix]
    struct.pack_into(">5i", contents, contents.index(b"tkhd") + 44, a, b, 0, c, d)
    (path := tmp_path / "a.mp4").write_bytes(contents)
    upright = Image.fromarray(decoded(video)[0].transpose(1, 2, 0)).transpose(turn)
    for image, expected in [({}, upright), ({"resize": (40, 48)}, upright.resize((48, 40), Image.BILINEAR))]:
        assert difference(load(path, [0], image=image), np.asarray(expected).transpose(2, 0, 1)[None]) < 2


@pytest.mark.parametrize("flag", ["omit_tfhd_offset", "default_base_moof"])
def test_fragments_whose_video_follows_their_audio_are_read(tmp_path, flag):
    with av.open(
        str(path := tmp_path / "a.mp4"), "w", options={"movflags": f"frag_keyframe+empty_moov+{flag}"}
    ) as file:
        audio = file.add_stream("aac", 48000, layout="mono")
        video = file.add_stream("libx264", 30, options={"g": "10", "bf": "0"}, width=96, height=64)
        for number in range(20):
            sound = av.AudioFrame.from_ndarray(np.sin(np.arange(1600, dtype="f4"))[None], "fltp", "mono")
            sound.sample_rate, sound.pts, sound.time_base = 48000, 1600 * number, Fraction(1, 48000)
            file.mux(audio.encode(sound) + video.encode(av.VideoFrame.from_ndarray(numbered_frame(number))))
        file.mux(audio.encode() + video.encode())
    with av.open(str(path)) as file:
        times = np.array([frame.time for frame in file.decode(video=0)])
    assert numbers(load(path, times - times[0])).tolist() == list(range(20))


@pytest.mark.parametrize("pix_fmt", ["yuv420p10le", "yuv422p10le"])
def test_sharp_colours_of_ten_bits_are_near_pyavs(tmp_path, pix_fmt):
    blocks = np.random.default_rng(0).integers(0, 256, (8, 12, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    with av.open(str(path := tmp_path / "a.mp4"), "w") as file:
        stream = file.add_stream("libx264", 30, width=96, height=64, pix_fmt=pix_fmt)
        file.mux(stream.encode(av.VideoFrame.from_ndarray(blocks)) + stream.encode())
    assert difference(load(path, [0]), decoded(path)) < 2


@pytest.mark.parametrize("color_range", [1, 2])
def test_floats_keep_all_ten_bits(tmp_path, color_range):
    path = write_video(tmp_path / "a.mp4", [5], pix_fmt="yuv444p10le", color_range=color_range, colorspace=1)
    with av.open(str(path)) as file:
        expected = next(file.decode()).to_ndarray(format="rgb48le") / 65535
    found = load(path, [0], image={"dtype": "float32", "channels": "last"})[0]
    assert len(np.unique(found)) > 256 and np.abs(found - expected).mean() < 1 / 255


INTERRUPTED = """
import signal, sheaf, sheaf._lerobot
sheaf._lerobot.ffmpeg_folders = lambda: signal.raise_signal(signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    sheaf.Loader({"x": {"path": ["a.mp4"], "timestamp": [0.0]}}, 1, decode={"x": sheaf.Image(root=".")})
except KeyboardInterrupt:
    print("interrupted")
"""


def test_ctrl_c_during_the_search_for_ffmpeg_is_raised():
    assert subprocess.check_output([sys.executable, "-c", INTERRUPTED], text=True) == "interrupted\n"


def test_the_nearest_frame_is_taken_within_one_frames_duration(video):
    assert numbers(load(video, np.array([-0.9, 3.4, 3.6, COUNT - 0.1]) / 30)).tolist() == [0, 3, 4, COUNT - 1]
    for time in [-1 / 30, COUNT / 30, np.nan, np.inf]:
        with pytest.raises(sheaf.errors.SheafValueError, match=r"'frame', row 1.*a\.mp4.*no frame at"):
            load(video, [0, time])


def test_cached_frames_change_no_value(video, tmp_path):
    def epochs(cache=None, **options):
        data = sheaf.Dataset(cells(video, np.arange(COUNT) / 30), cache=cache)
        image = sheaf.Image(32, resize=48, crop="random", flip=0.5, root=video.parent)
        loader = sheaf.Loader(data, 8, shuffle=True, decode={"frame": image}, **options)
        return np.concatenate([batch["frame"] for epoch in range(2) for batch in loader.epoch(epoch)])

    expected = epochs()
    for cache in [None, tmp_path, tmp_path]:
        assert (epochs(cache, memory=300_000) == expected).all()


@pytest.mark.parametrize("memory", [300_000, "1GiB"])
def test_frames_of_full_size_are_cached_in_memory_only(video, tmp_path, memory):
    data = sheaf.Dataset(cells(video, np.arange(COUNT) / 30), cache=tmp_path)
    loader = sheaf.Loader(data, 8, shuffle=True, decode={"frame": sheaf.Image(root=video.parent)}, memory=memory)
    for batch in [*loader, *loader]:
        assert list(numbers(batch["frame"])) == batch["id"].tolist()
    assert sum(file.stat().st_size for file in tmp_path.rglob("*") if file.is_file()) < batch["frame"][0].nbytes


def test_a_cache_does_not_outlive_its_video(tmp_path):
    for first in [0, 100]:
        path = write_video(tmp_path / "a.mp4", range(first, first + 40))
        data = sheaf.Dataset(cells(path, np.arange(40) / 30), cache=tmp_path / "cache")
        loader = sheaf.Loader(data, 4, decode={"frame": sheaf.Image(resize=64, root=tmp_path)}, memory=200_000)
        assert [number for batch in loader for number in numbers(batch["frame"])] == list(range(first, first + 40))


@pytest.mark.parametrize(
    ("contents", "error", "words"),
    [
        (None, FileNotFoundError, "cannot be read"),
        (lambda _: b"", sheaf.errors.DamagedFileError, "not an MP4"),
        (lambda _: b"version https://git-lfs.github.com/spec/v1\n" * 3, sheaf.errors.DamagedFileError, "not an MP4"),
        (lambda whole: whole[:500], sheaf.errors.DamagedFileError, "truncated"),
        (lambda whole: whole[:-3000], sheaf.errors.DamagedFileError, "truncated"),
        (lambda whole: whole[:-3000] + bytes(3000), sheaf.errors.DamagedFileError, "damaged"),
    ],
)
def test_a_missing_or_damaged_video_is_named(video, tmp_path, contents, error, words, capfd):
    if contents:
        (tmp_path / "b.mp4").write_bytes(contents(video.read_bytes()))
    with pytest.raises(error, match=rf"'frame'.*b\.mp4.*{words}"):
        load(tmp_path / "b.mp4", np.arange(COUNT) / 30)
    assert capfd.readouterr().err == ""


def test_another_codec_is_named(tmp_path):
    with pytest.raises(sheaf.errors.DamagedFileError, match=r"a\.avi.*'ffv1'.*AV1, H\.264, HEVC"):
        load(write_video(tmp_path / "a.avi", range(3), "ffv1"), [0])


@pytest.mark.parametrize("image", [{}, {"resize": 64}])
def test_damage_masks_only_the_frames_that_need_it(video, tmp_path, image):
    (tmp_path / "b.mp4").write_bytes(video.read_bytes()[:-100])
    decode, data = (
        {"frame": sheaf.Image(root=tmp_path, damaged="mask", **image)},
        cells(tmp_path / "b.mp4", np.arange(COUNT) / 30),
    )
    (batch,) = sheaf.Loader(data, COUNT, decode=decode)
    real = batch["frame_mask"]
    assert 48 < real.sum() < COUNT
    assert (numbers(batch["frame"])[real] == batch["id"][real]).all()
    assert [one["frame_mask"][0] for one in sheaf.Loader(data, 1, decode=decode)] == real.tolist()


@pytest.mark.parametrize("codec", ["av1", "h264", "hevc"])
def test_changed_bytes_give_frames_or_an_error_that_is_no_bug(tmp_path, codec):
    path, rng = write_video(tmp_path / "a.mp4", range(14), codec), np.random.default_rng(0)
    whole, rejected = np.frombuffer(path.read_bytes(), np.uint8), 0
    index = path.read_bytes().index(b"moov")
    for turn in range(100):
        changed = whole.copy()
        changed[rng.integers(index * (turn % 2), len(whole), 4)] = rng.choice([0, 1, 127, 255], 4)
        path.write_bytes(changed.tobytes())
        try:
            load(path, np.arange(14) / 30, 14, {"resize": (8, 8)})
        except (sheaf.errors.DamagedFileError, sheaf.errors.SheafValueError):
            rejected += 1
    assert rejected > 10


def test_a_remote_video_is_read_by_ranges(tmp_path, monkeypatch):
    path = write_video(tmp_path / "a.mp4", range(600), options={"crf": "1", "preset": "ultrafast"})
    sent = []
    with serving(monkeypatch) as serve:
        url = serve(counting(sent), {"/videos/a.mp4": path.read_bytes()}) + "/videos"
        assert numbers(load(path, [599 / 30, 1 / 30, 10], root=url)).tolist() == [599, 1, 300]
    assert sum(sent) < path.stat().st_size / 3


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_thousands_of_videos_leave_no_file_open(tmp_path):
    contents = [write_video(tmp_path / "a.mp4", [number] * 2).read_bytes() for number in range(3)]
    for number in range(2000):
        (tmp_path / f"{number}.mp4").write_bytes(contents[number % 3])
    data = {"id": np.arange(2000), "frame": {"path": [f"{n}.mp4" for n in range(2000)], "timestamp": np.zeros(2000)}}
    before = len(os.listdir("/proc/self/fd"))
    for batch in sheaf.Loader(data, 100, shuffle=True, decode={"frame": sheaf.Image(root=tmp_path)}, threads=2):
        assert (numbers(batch["frame"]) == batch["id"] % 3).all()
        assert len(os.listdir("/proc/self/fd")) <= before + 4
