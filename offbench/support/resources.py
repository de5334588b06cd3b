"""Where the shipped folders are: inside the package in a wheel, beside it in a checkout."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
ROOT = PACKAGE if (PACKAGE / "datasets").is_dir() else PACKAGE.parent
ALGORITHMS = ROOT / "algorithms"
DATASETS = ROOT / "datasets"
LEADERBOARD = ROOT / "leaderboard"


def algorithm_names() -> list[str]:
    return sorted(path.stem for path in ALGORITHMS.glob("[!_]*.py"))
