"""OGBench's data: its scripted oracles at work on one random target after another."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice
from typing import Any

import numpy as np

from offbench.envs.ogbench import OGBench

ACTION_NOISE, STITCH_CELLS = 0.5, 4
RANDOM_STROKES, SHAPE_ODDS = 0.5, np.array([1, 3, 3])  # of a fill, a line and a square
PLAN_NOISE = {"noise": 0.1, "noise_smoothing": 0.5}

Cell = tuple[int, int]
# For ever: an observation, the action, the step's `info`, and whether that reached a target.
Steps = Iterator[tuple[np.ndarray, Any, dict[str, Any], bool]]
Oracle = Callable[[OGBench, np.random.Generator], Steps]


def collect(
    env: OGBench, behaviour: str, rng: np.random.Generator, episodes: int, length: int
) -> dict[str, np.ndarray]:
    """In the layout of OGBench's files, with `arrivals` besides."""
    oracles: dict[str, Oracle] = {
        "navigate": _navigate,
        "stitch": _stitch,
        "play": _play,
        "paint": _paint,
    }
    oracle, painting = oracles[behaviour], behaviour == "paint"
    logs: list[dict[str, np.ndarray]] = []
    while len(logs) < episodes:
        observations, actions, infos, arrivals = zip(*islice(oracle(env, rng), length), strict=True)
        log = {
            "observations": np.array(observations, np.uint8 if painting else np.float32),
            "actions": np.array(actions, np.int32 if painting else np.float32),
            "terminals": np.arange(length) == length - 1,
            "arrivals": np.array(arrivals, bool),
        }
        for name, kind in [("qpos", np.float32), ("qvel", np.float32), ("button_states", np.int64)]:
            if f"prev_{name}" in infos[0]:
                log[name] = np.array([info[f"prev_{name}"] for info in infos], kind)
        if not ("privileged/drawer_pos" in infos[0] and loses_the_cube(log["qpos"])):
            logs.append(log)
    return {name: np.concatenate([log[name] for log in logs]) for name in logs[0]}


def loses_the_cube(qpos: np.ndarray) -> bool:
    """In the scene: whether it ever goes too far right, or too far left outside the drawer."""
    y, z = qpos[:, 15], qpos[:, 16]
    return bool(((y >= 0.29) | ((y <= -0.3) & ((z < 0.06) | (z > 0.08)))).any())


def junctions(walls: np.ndarray) -> list[Cell]:
    """The open cells, but for straight pieces of corridor."""
    straight = [(0, 0, 1, 1), (1, 1, 0, 0)]
    return [
        (i, j)
        for i, j in _cells(walls == 0)
        if (walls[i - 1, j], walls[i + 1, j], walls[i, j - 1], walls[i, j + 1]) not in straight
    ]


def _navigate(env: OGBench, rng: np.random.Generator) -> Steps:
    maze = env.simulator
    start, goals = _pick(_cells(maze.maze_map == 0), rng), junctions(maze.maze_map)
    for step in _drive(env, rng, start, _pick(goals, rng)):
        yield step
        if step[-1]:
            with env.own_stream():
                maze.set_goal(goal_xy=maze.add_noise(maze.ij_to_xy(_pick(goals, rng))))


def _stitch(env: OGBench, rng: np.random.Generator) -> Steps:
    maze = env.simulator
    start, arrived = _pick(_cells(maze.maze_map == 0), rng), False
    _, walks = maze.get_oracle_subgoal(maze.ij_to_xy(start), maze.ij_to_xy(start))
    goal = _pick(_cells(walks == STITCH_CELLS) or [start], rng)
    for observation, action, info, there in _drive(env, rng, start, goal):
        yield observation, action, info, there and not arrived
        arrived |= there


def _drive(env: OGBench, rng: np.random.Generator, start: Cell, goal: Cell) -> Steps:
    """A noisy unit step towards the middle of the next cell on a shortest path."""
    maze, options = env.simulator, {"task_info": {"init_ij": start, "goal_ij": goal}}
    observation, _ = env.reset(seed=int(rng.integers(2**32)), options=options)

    @cache  # the oracle searches the whole maze each time that it is asked
    def subgoal(here: Cell, there: Cell) -> np.ndarray:
        return maze.get_oracle_subgoal(maze.ij_to_xy(here), maze.ij_to_xy(there))[0]

    while True:
        place = maze.get_xy()  # after a teleport, the observation is still of the way in
        way = subgoal(maze.xy_to_ij(place), maze.xy_to_ij(maze.cur_goal_xy)) - place
        action = (way / (np.hypot(*way) + 1e-6) + rng.normal(0, ACTION_NOISE, 2)).clip(-1, 1)
        following, _, _, _, info = env.step(action)
        yield observation, action, info, bool(info["success"])
        observation = following


def _play(env: OGBench, rng: np.random.Generator) -> Steps:
    """Open-loop plans with smooth noise: move a cube, press a button, slide a drawer or window."""
    from ogbench.manipspace.oracles.plan import button_plan, cube_plan, drawer_plan, window_plan

    table = env.simulator
    observation, info = env.reset(seed=int(rng.integers(2**32)))
    puzzle = "privileged/block_0_pos" not in info
    planners = {
        "cube": cube_plan.CubePlanOracle(env=table, **PLAN_NOISE),
        "button": button_plan.ButtonPlanOracle(puzzle, env=table, **PLAN_NOISE),
        "drawer": drawer_plan.DrawerPlanOracle(env=table, **PLAN_NOISE),
        "window": window_plan.WindowPlanOracle(env=table, **PLAN_NOISE),
    }
    stacking = rng.uniform(0, 0.25) if "privileged/block_1_pos" in info else 0.0
    target = observation, info
    while True:
        planner = planners[target[1]["privileged/target_task"]]
        with env.own_stream():
            planner.reset(*target)
        while not planner.done:
            action = np.clip(planner.select_action(observation, info), -1, 1)
            following, _, _, _, info = env.step(action)
            yield observation, action, info, planner.done and bool(info["success"])
            observation = following
        with env.own_stream():
            target = table.set_new_target(p_stack=stacking)


def _paint(env: OGBench, rng: np.random.Generator) -> Steps:
    """One shape after another, among random strokes. A stroke is three steps: element, x and y."""
    from ogbench.powderworld.behaviors import FillBehavior, LineBehavior, SquareBehavior

    world, shapes = env.simulator, [FillBehavior, LineBehavior, SquareBehavior]
    observation, info = env.reset(seed=int(rng.integers(2**32)))
    while True:
        painter = shapes[rng.choice(len(shapes), p=SHAPE_ODDS / SHAPE_ODDS.sum())](world)
        with env.own_stream():
            painter.reset(observation, info)
        while not painter.done:
            with env.own_stream():
                stray = rng.random() < RANDOM_STROKES
                stroke = (
                    world.sample_semantic_action()
                    if stray
                    else painter.select_action(observation, info)
                )
            for last in (False, False, True):
                action = world.semantic_action_to_action(*stroke)
                following, _, _, _, info = env.step(action)
                yield observation, action, info, last and painter.done
                observation = following


def _cells(mask: np.ndarray) -> list[Cell]:
    return [(i, j) for i, j in np.argwhere(mask).tolist()]


def _pick(cells: list[Cell], rng: np.random.Generator) -> Cell:
    return cells[rng.integers(len(cells))]
