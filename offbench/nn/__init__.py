"""Blocks that algorithms share: whatever is not an algorithm's own idea."""

from offbench.nn.diffusion import NoiseSchedule, sinusoidal_embedding, vp_betas
from offbench.nn.distributions import TanhGaussian, gaussian_log_prob
from offbench.nn.networks import Critics, Ensemble, mlp, one_hot
from offbench.nn.optim import Adam, cosine_decay, frozen_copy, linear_warmup, polyak_update
from offbench.nn.transformer import CausalTransformer

__all__ = [
    "Adam",
    "CausalTransformer",
    "Critics",
    "Ensemble",
    "NoiseSchedule",
    "TanhGaussian",
    "cosine_decay",
    "frozen_copy",
    "gaussian_log_prob",
    "linear_warmup",
    "mlp",
    "one_hot",
    "polyak_update",
    "sinusoidal_embedding",
    "vp_betas",
]
