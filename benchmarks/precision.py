"""Whether bf16 costs score, for a TD method, a transformer and a diffusion policy.

On a processor without bf16, its rounding is emulated in fp32. That shows the scores, not the speed.
Runs are kept, so this can resume.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import torch
from tools import QUIET, SEEDS, spread
from torch import Tensor

import offbench
from offbench.cli.output import print_table
from offbench.run.graph import arithmetic

# Its rewards are not scaled, so Q values reach the hundreds.
DATASET = "offbench/halfcheetah/medium-v0"
UPDATES = {"td3_bc": 20_000, "dt": 6000, "diffusion_ql": 10_000}


def rounded(values: Tensor) -> Tensor:
    """To the nearest bf16, with ties to even. On the bits, since a compiler would drop a cast."""
    bits = values.view(torch.int32)
    return ((bits + 0x7FFF + ((bits >> 16) & 1)) & ~0xFFFF).view(torch.float32)


def emulated_product(left: Tensor, right: Tensor) -> Tensor:
    return rounded((torch.mm if left.ndim == 2 else torch.bmm)(rounded(left), rounded(right)))


def emulate() -> None:
    factors = torch.randn(2, 128, 128)
    agreement = (emulated_product(*factors) == arithmetic.bf16_product(*factors)).float().mean()
    assert agreement > 0.99, "the emulation differs by more than the order of its sums"
    print(f"bf16 is emulated. {agreement:.2%} of a trial product's numbers are PyTorch's own.")
    arithmetic.bf16_product = emulated_product
    arithmetic.processor_has_bf16 = lambda: True


def scores(out: Path, name: str, precision: str) -> str:
    settings = {"steps": UPDATES[name], "precision": precision, "episodes": 20, **QUIET}
    runs = [
        offbench.train(name, DATASET, seed=seed, out=out / f"{name}-{precision}-{seed}", **settings)
        for seed in SEEDS
    ]
    return spread([run.record.result for run in runs])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/precision"))
    out = parser.parse_args().out
    if not arithmetic.processor_has_bf16():
        emulate()
    rows = [[name, scores(out, name, "fp32"), scores(out, name, "bf16")] for name in UPDATES]
    print_table(["algorithm", "fp32", "bf16"], rows)
