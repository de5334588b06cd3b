"""How long the site takes to build from 10,000 records: a shipped row, copied under many names."""

from __future__ import annotations

import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from offbench.protocol.results import BASELINES, find_records

RECORDS = 10_000

if __name__ == "__main__":
    rows = [find_records(path) for path in sorted((BASELINES / "core").glob("*.jsonl"))]
    with tempfile.TemporaryDirectory() as scratch:
        count = 0
        for index, row in enumerate(itertools.cycle(rows)):
            lines = [record.replace(entry=f"copy_{index}").to_json() for record in row]
            Path(scratch, f"copy_{index}.jsonl").write_text("\n".join(lines))
            if (count := count + len(lines)) >= RECORDS:
                break
        words = ["leaderboard", "build", scratch, "--out", f"{scratch}/site"]
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "offbench", *words], check=True, capture_output=True)
        print(f"The site builds from {count:,} records in {time.perf_counter() - start:.1f} s.")
