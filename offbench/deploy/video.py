"""Recording one episode of a policy."""

from __future__ import annotations

import ctypes.util
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from offbench.envs.description import Environment
from offbench.evaluation.policy import Policy
from offbench.evaluation.runner import LiveEpisode, PolicyPlayer, play, task_of
from offbench.support import randomness
from offbench.support.errors import OffbenchError
from offbench.support.files import atomic

SUFFIXES = (".gif", ".webp", ".mp4")
FRAMES_PER_SECOND = 25


def prepare_for_video(path: Path) -> None:
    """Call before MuJoCo is imported, which is when it chooses how to draw."""
    if path.suffix.lower() not in SUFFIXES:
        raise OffbenchError(
            f"A video's name must end in {', '.join(SUFFIXES)}; {path.name} does not."
        )
    if _headless():
        for library, backend in [("OSMesa", "osmesa"), ("EGL", "egl")]:
            if ctypes.util.find_library(library):
                os.environ.setdefault("MUJOCO_GL", backend)
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")


def record_video(
    policy: Policy, environment: Environment, seed: int, path: Path, allow_entry_points: bool
) -> float:
    """Gives the episode's return. Frames are skipped so that it plays at its real speed."""
    from offbench.envs.build import make_env

    drawn = environment.replace(kwargs=environment.kwargs | {"render_mode": "rgb_array"})
    frames: list[np.ndarray] = []
    with make_env(drawn, allow_entry_points) as env, randomness.seeded(seed, policy.device):
        rate = env.metadata.get("render_fps", FRAMES_PER_SECOND)
        stride = max(1, round(rate / FRAMES_PER_SECOND))

        def film(episode: LiveEpisode) -> None:
            if episode.steps % stride == 0 and not episode.ended:
                frames.append(_frame(env, environment.id))

        episode = LiveEpisode(env, seed, task_of(environment, 0))
        play(PolicyPlayer(policy), [episode], film)
    _save(frames, rate / stride, path)
    return episode.total


def _headless() -> bool:
    return sys.platform == "linux" and not any(map(os.environ.get, ["DISPLAY", "WAYLAND_DISPLAY"]))


def _frame(env: Any, name: str) -> np.ndarray:
    if hasattr(env.unwrapped, "mujoco_renderer") and _headless() and "MUJOCO_GL" not in os.environ:
        # MuJoCo would abort the process.
        raise OffbenchError("With no display, MuJoCo draws through OSMesa: apt install libosmesa6.")
    try:
        frame = env.render()
    except Exception as error:  # environments raise whatever they like
        raise OffbenchError(f"{name} cannot be drawn: {error}") from error
    if frame is None:
        raise OffbenchError(f"{name} cannot be drawn: it gives no pictures.")
    return np.array(frame)


def _save(frames: list[np.ndarray], rate: float, path: Path) -> None:
    kind = path.suffix.lower()[1:]
    with atomic(path) as scratch:
        if kind != "mp4":
            first, *rest = map(Image.fromarray, frames)
            first.save(
                scratch, kind, save_all=True, append_images=rest, duration=1000 / rate, loop=0
            )
            return
        try:
            import imageio_ffmpeg
        except ImportError:
            raise OffbenchError("MP4 needs `pip install imageio-ffmpeg`; GIF does not.") from None
        size = frames[0].shape[1::-1]
        writer = imageio_ffmpeg.write_frames(
            str(scratch), size, fps=rate, macro_block_size=2, output_params=["-f", "mp4"]
        )
        for frame in [None, *frames]:
            writer.send(frame)
        writer.close()
