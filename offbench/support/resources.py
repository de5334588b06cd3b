"""Where the shipped folders are: inside the package in a wheel, beside it in a checkout."""

import os
import sys
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
ROOT = PACKAGE if (PACKAGE / "datasets").is_dir() else PACKAGE.parent
ALGORITHMS = ROOT / "algorithms"
DATASETS = ROOT / "datasets"
LEADERBOARD = ROOT / "leaderboard"
# Taken now, before loading an algorithm adds its folders.
IMPORT_PATH = os.pathsep.join(map(os.path.abspath, sys.path))


def algorithm_names() -> list[str]:
    return sorted(path.stem for path in ALGORITHMS.glob("[!_]*.py"))
