"""Public videos in several containers and codecs."""

import av
import numpy as np
import pytest
import sheaf
from paths import REAL
from videos import difference

VIDEOS = REAL / "videos"
NAMES = ["av1_video.mkv", "big_buck_bunny_small.mp4", "h265_10bits.mp4", "nasa_13013_rotated.mp4"]
NAMES += ["test_non_zero_start.mp4", "testsrc2_mpeg4.avi", "testsrc2_odd_height_and_width_vp9.mp4", "testsrc2_vp9.webm"]


@pytest.mark.parametrize("name", NAMES)
def test_clips_are_the_frames_that_pyav_gives(name):
    with av.open(str(VIDEOS / name)) as file:
        frames = list(file.decode(video=0))
    count = len(frames)
    middle = (count - 10) // 2
    for every, wanted in [(None, np.linspace(0, count - 1, 4).round()), (3, range(middle, middle + 10, 3))]:
        upright = [np.rot90(frames[int(at)].to_ndarray(format="rgb24"), frames[0].rotation // 90) for at in wanted]
        image = sheaf.Image(frames=4, every=every, root=VIDEOS)
        (batch,) = sheaf.Loader({"video": [name]}, 1, decode={"video": image})
        assert difference(batch["video"][0], np.stack(upright).transpose(0, 3, 1, 2)) < 2
    image = sheaf.Image(8, frames=count + 1)
    (batch,) = sheaf.Loader({"video": [(VIDEOS / name).read_bytes()]}, 1, decode={"video": image})
    assert batch["video_mask"].sum() == count
