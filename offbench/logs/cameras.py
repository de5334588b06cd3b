"""The cameras of a LeRobot folder: MP4 files beside its tables, or pictures inside them."""

from __future__ import annotations

import io
import re
import shlex
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from PIL import Image
from pydantic import PositiveFloat

from offbench.contract.spaces import ObservationSpace, Part, is_image
from offbench.data.limits import require_memory
from offbench.logs.log import Log
from offbench.logs.options import ReadOptions
from offbench.support.errors import OffbenchError, reading, unknown
from offbench.support.schema import Model

Pictures = Iterator[tuple[int, Image.Image]]  # each with its row in the tables


class _Feature(Model, extra="ignore"):
    dtype: str


class _Description(Model, extra="ignore"):
    fps: PositiveFloat | None = None
    features: dict[str, _Feature] = {}


def add_cameras(log: Log, folder: Path, files: list[Path], options: ReadOptions) -> None:
    """The observation becomes a Dict: `state`, and `observation.images.top` as images/top."""
    with reading(info := folder / "meta" / "info.json"):
        described = _Description.parse(info.read_bytes(), info)
    kinds = {k: v.dtype for k, v in described.features.items() if v.dtype in ("video", "image")}
    if not options.cameras:
        if kinds:
            flags = shlex.join(["--cameras", *kinds])
            log.notes.append(f"Its cameras were not read. To add them, give {flags}.")
        return
    images = []
    for camera in sorted(set(options.cameras)):
        if camera not in kinds:
            raise unknown("camera", camera, kinds, f"{folder} has: {', '.join(kinds) or 'none'}.")
        filmed = kinds[camera] == "video"
        pictures = (
            _filmed(folder, files, camera, described.fps) if filmed else _stored(files, camera)
        )
        frames = _frames(f"{folder}: {camera}", pictures, len(log), options.camera_size)
        key = tuple(camera.removeprefix("observation.").split("."))
        images.append(Part(key=key, shape=frames.shape[1:]))
        log.seen[images[-1].name] = frames
    state = Part(key=("state",), shape=(log.space.size,))
    log.space = ObservationSpace(parts=(state,), images=tuple(images))
    log.keys["cameras"] = sorted(set(options.cameras))


def _frames(label: str, pictures: Pictures, rows: int, size: tuple[int, int] | None) -> np.ndarray:
    frames, filled = None, np.zeros(rows, bool)
    for row, picture in pictures:
        pixels = _pixels(picture, size)
        if frames is None:
            if not is_image(pixels.shape, pixels.dtype):
                raise OffbenchError(f"{label}: an image needs at least 16 pixels on each side.")
            require_memory(f"{label} (--camera-size makes it smaller)", rows * pixels.nbytes)
            frames = np.empty((rows, *pixels.shape), np.uint8)
        if pixels.shape != frames.shape[1:]:
            raise OffbenchError(f"{label} has frames of several sizes. Give --camera-size.")
        frames[row], filled[row] = pixels, True
    if frames is None or not filled.all():
        raise OffbenchError(f"{label} has no frame for row {filled.argmin() + 1:,}.")
    return frames


def _pixels(picture: Image.Image, size: tuple[int, int] | None) -> np.ndarray:
    """A depth has more bits than a channel. Three views of them, coarse to fine, keep them all."""
    is_depth = picture.mode.startswith("I")
    picture = picture.convert("I" if is_depth else "RGB")
    if size:
        picture = picture.resize(size[::-1], Image.Resampling.BILINEAR)
    values = np.asarray(picture)
    return (values[..., None] >> [8, 4, 0]).astype(np.uint8) if is_depth else values


def _stored(files: list[Path], camera: str) -> Pictures:
    row = 0
    for file in files:
        with reading(file, KeyError, TypeError, ValueError):
            for cell in pd.read_parquet(file, columns=[camera])[camera]:
                yield row, Image.open(io.BytesIO(cell["bytes"]), formats=["PNG", "JPEG"]).copy()
                row += 1


def _filmed(folder: Path, files: list[Path], camera: str, rate: float | None) -> Pictures:
    with reading(folder, KeyError, ValueError):
        steps = pd.concat(map(_frame_numbers, files))
        places = _places(folder, camera, rate, steps["episode_index"].unique().tolist())
        wanted: dict[Path, dict[int, int]] = {}  # the row of each frame of each file
        for row, (episode, frame) in enumerate(steps.to_numpy().tolist()):
            path, first = places[episode]
            wanted.setdefault(path, {})[first + frame] = row
    for path, rows in wanted.items():
        with closing(_decoded(path)) as pictures:
            for frame, picture in zip(range(max(rows) + 1), pictures, strict=False):
                if frame in rows:
                    yield rows[frame], picture


def _places(
    folder: Path, camera: str, rate: float | None, episodes: list[int]
) -> dict[int, tuple[Path, int]]:
    """Each episode's video, and the number of its first frame there."""
    tables = sorted(folder.glob("meta/episodes/*/*.parquet"))
    if not tables:  # version 2 has a file for each episode
        films = {p.name: p for p in folder.glob("videos/*/*/*.mp4") if p.parent.name == camera}
        names = {episode: f"episode_{episode:06d}.mp4" for episode in episodes}
        return {e: (films.get(name, folder / "videos" / name), 0) for e, name in names.items()}
    if rate is None:
        raise OffbenchError(
            f"{folder}: meta/info.json has no fps, which places episodes in a video."
        )
    keys = [f"videos/{camera}/{key}" for key in ("chunk_index", "file_index", "from_timestamp")]
    rows, videos = _columns(tables, ["episode_index", *keys]), folder / "videos" / camera
    return {
        episode: (videos / f"chunk-{chunk:03d}" / f"file-{file:03d}.mp4", round(start * rate))
        for episode, chunk, file, start in rows.itertuples(index=False)
    }


def _frame_numbers(file: Path) -> pd.DataFrame:
    if "frame_index" in pq.read_schema(file).names:
        return _columns([file], ["episode_index", "frame_index"])
    steps = _columns([file], ["episode_index"])
    return steps.assign(frame_index=steps.groupby("episode_index").cumcount())


def _columns(files: list[Path], names: list[str]) -> pd.DataFrame:
    return pd.concat([pd.read_parquet(file, columns=names)[names] for file in files])


def _decoded(path: Path) -> Generator[Image.Image]:
    try:
        import imageio_ffmpeg
    except ImportError:
        raise OffbenchError("Reading videos needs: pip install 'offbench[video]'") from None
    if not path.is_file():
        raise OffbenchError(f"The video {path} is missing.")
    # With its format fixed, a file cannot be a playlist that names other files or addresses.
    read = partial(
        imageio_ffmpeg.read_frames,
        str(path.resolve()),
        input_params=["-f", "mp4"],
        output_params=["-fps_mode", "passthrough"],
    )
    try:
        with closing(read()) as stream:
            depth = re.match(r"gray1\dle", next(stream).get("pix_fmt", ""))
        with closing(read(depth[0], bits_per_pixel=16) if depth else read()) as stream:
            size = next(stream)["size"]
            for frame in stream:
                yield Image.frombytes("I;16" if depth else "RGB", size, frame)
    except (OSError, RuntimeError) as error:
        raise OffbenchError(f"{path} is damaged, or is no MP4 video.") from error
