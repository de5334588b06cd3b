"""LeRobot's cameras: each row gets its own frame, from videos of either version or from a table."""

import io
import json
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import offbench
from offbench import OffbenchError

TOP, LENGTHS, RATE = "observation.images.top", (5, 7, 4), 30
EPISODES = np.repeat(np.arange(3), LENGTHS)
SHADES = 20 + 13 * np.arange(sum(LENGTHS))


def picture(shade):
    """Red on the left and blue on the right, so that a swap of axes or channels shows."""
    pixels = np.zeros((32, 48, 3), np.uint8)
    pixels[:, :24, 0] = pixels[:, 24:, 2] = shade
    return pixels


def write_video(path, shades, codec):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    writer = imageio_ffmpeg.write_frames(
        path, (48, 32), fps=RATE, codec=codec, quality=None, output_params=["-crf", "4"]
    )
    writer.send(None)
    for shade in shades:
        writer.send(picture(shade))
    writer.close()


def write_table(path, table):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(table).to_parquet(path)


def png(shade):
    Image.fromarray(picture(shade)).save(file := io.BytesIO(), "PNG")
    return {"bytes": file.getvalue(), "path": "frame.png"}


def lerobot(kind):
    steps = {
        "observation.state": [[shade, 1.0] for shade in SHADES],
        "action": [[shade / 255] for shade in SHADES],
        "episode_index": EPISODES,
        "frame_index": np.concatenate([np.arange(length) for length in LENGTHS]),
    }
    if kind == "pictures":
        steps[TOP] = [png(shade) for shade in SHADES]
    elif kind == "v2":
        for episode in range(3):
            path = f"set/videos/chunk-000/{TOP}/episode_{episode:06d}.mp4"
            write_video(path, SHADES[episode == EPISODES], "libx264")
    else:
        for file, shades in enumerate([SHADES[:12], SHADES[12:]]):
            write_video(f"set/videos/{TOP}/chunk-000/file-{file:03d}.mp4", shades, "libaom-av1")
        places = {"chunk_index": 0, "file_index": [0, 0, 1], "from_timestamp": [0, 5 / RATE, 0]}
        places = {f"videos/{TOP}/{key}": values for key, values in places.items()}
        write_table(
            "set/meta/episodes/chunk-000/file-000.parquet", places | {"episode_index": range(3)}
        )
    write_table("set/data/chunk-000/file-000.parquet", steps)
    features = {TOP: {"dtype": "image" if kind == "pictures" else "video"}}
    Path("set/meta").mkdir(exist_ok=True)
    Path("set/meta/info.json").write_text(json.dumps({"fps": RATE, "features": features}))
    return "set"


@pytest.mark.parametrize("kind", ["v2", "v3", "pictures"])
@pytest.mark.parametrize("size", [None, (16, 24)])
def test_each_row_gets_its_own_frame(kind, size):
    dataset = offbench.load_dataset(lerobot(kind), cameras=TOP, camera_size=size)
    frames = dataset.images["images.top"].astype(int)
    assert frames.shape == (16, *(size or (32, 48)), 3)
    assert dataset.observations[:, 0].tolist() == SHADES.tolist()
    assert abs(frames[:, 8, 4] - np.outer(SHADES, [1, 0, 0])).max() <= 5
    assert abs(frames[:, 8, -4] - np.outer(SHADES, [0, 0, 1])).max() <= 5


def test_a_policy_is_trained_on_a_camera_and_reads_it_by_name(offbench_cli):
    assert f"--cameras {TOP}" in " ".join(offbench.load_dataset(lerobot("pictures")).origin.notes)
    flags = "--cameras", TOP, "--camera-size", 16, 24
    offbench_cli("data", "import", "set", *flags, "--out", "imported")
    offbench_cli("train", "bc", "--dataset", "imported", "--steps", 2, "--out", "run")
    seen = {"state": [20, 1], "images": {"top": np.zeros((16, 24, 3), np.uint8)}}
    assert offbench.load_policy("run").act(seen).shape == (1,)


def test_a_video_that_is_short_damaged_or_missing_is_named():
    video = Path(lerobot("v2"), f"videos/chunk-000/{TOP}/episode_000001.mp4")
    write_video(str(video), SHADES[:6], "libx264")
    with pytest.raises(OffbenchError, match="top has no frame for row 12"):
        offbench.load_dataset("set", cameras=TOP)
    video.write_text("not a video")
    with pytest.raises(OffbenchError, match=r"episode_000001\.mp4 is damaged"):
        offbench.load_dataset("set", cameras=TOP)
    video.unlink()
    with pytest.raises(OffbenchError, match=r"episode_000001\.mp4 is missing"):
        offbench.load_dataset("set", cameras=TOP)


@pytest.mark.parametrize(("rate", "said"), [(None, "has no fps"), (0, "fps"), ("fast", "fps")])
def test_episodes_are_not_looked_for_in_a_video_of_unknown_rate(rate, said):
    info = Path(lerobot("v3"), "meta/info.json")
    info.write_text(json.dumps(json.loads(info.read_text()) | {"fps": rate, "robot_type": "arm"}))
    with pytest.raises(OffbenchError, match=said) as caught:
        offbench.load_dataset("set", cameras=TOP)
    assert "\n" not in str(caught.value)


def test_a_camera_that_is_not_there_is_refused():
    with pytest.raises(OffbenchError, match=f"set has: {TOP}"):
        offbench.load_dataset(lerobot("pictures"), cameras="wrist")
    with pytest.raises(OffbenchError, match="for a LeRobot folder"):
        offbench.load_dataset("set/data/chunk-000/file-000.parquet", cameras=TOP)


@pytest.mark.parametrize("kind", ["v2", "pictures"])
def test_a_depth_keeps_all_its_bits(kind):
    folder, depths = lerobot(kind), np.tile(900 + np.arange(48, dtype="<u2"), (32, 1))
    if kind == "pictures":
        Image.fromarray(depths).save(file := io.BytesIO(), "PNG")
        table = pd.read_parquet(path := "set/data/chunk-000/file-000.parquet")
        write_table(path, table.assign(**{TOP: [{"bytes": file.getvalue(), "path": ""}] * 16}))
    for path in Path(folder).rglob("*.mp4"):
        formats = {"pix_fmt_in": "gray12le", "pix_fmt_out": "gray12le", "codec": "libx265"}
        lossless = ["-x265-params", "lossless=1:log-level=none"]
        writer = imageio_ffmpeg.write_frames(path, (48, 32), **formats, output_params=lossless)
        for frame in [None, *[depths] * 7]:
            writer.send(frame)
        writer.close()
    frames = offbench.load_dataset(folder, cameras=TOP).images["images.top"].astype(int)
    np.testing.assert_array_equal(256 * frames[3, ..., 0] + frames[3, ..., 2], depths)


def test_the_description_alone_marks_the_folder_and_a_truncation_stays_one():
    table = pd.read_parquet(path := f"{lerobot('v2')}/data/chunk-000/file-000.parquet")
    last = np.append(np.diff(EPISODES), 1) == 1
    ends = {"next.done": last, "next.truncated": last & (EPISODES != 1)}
    write_table(path, table.drop(columns="frame_index").assign(**ends))
    dataset = offbench.load_dataset("set", cameras=TOP)
    assert dataset.terminated.tolist() == [False, True, False]
    assert abs(dataset.images["images.top"][:, 8, 4, 0] - SHADES).max() <= 5
