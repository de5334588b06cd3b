"""Blocks that algorithms share: whatever is not an algorithm's own idea."""

import offbench.code.shared  # noqa: F401 (it notes these files as they are imported)
from offbench.nn.acting import History, best_of, play_chunks
from offbench.nn.actors import CategoricalActor, GaussianActor
from offbench.nn.denoisers import ResidualMLP, TemporalUNet
from offbench.nn.diffusion import NoiseSchedule, cosine_betas, sinusoidal_embedding, vp_betas
from offbench.nn.distributions import TanhGaussian
from offbench.nn.dynamics import Dynamics
from offbench.nn.flow import Flow, GuidedFlow, euler, flow_path
from offbench.nn.networks import ACTIVATIONS, Critics, Ensemble, mlp, start_near_zero
from offbench.nn.optim import Adam, cosine_decay, frozen_copy, linear_warmup, polyak_update
from offbench.nn.pixels import Inputs, encoder_for
from offbench.nn.quantiles import Quantiles
from offbench.nn.replay import Imagination, ReplayBuffer
from offbench.nn.soft_actor import SoftActor
from offbench.nn.transformer import Cache, StepTransformer, Transformer

__all__ = [
    "ACTIVATIONS",
    "Adam",
    "Cache",
    "CategoricalActor",
    "Critics",
    "Dynamics",
    "Ensemble",
    "Flow",
    "GaussianActor",
    "GuidedFlow",
    "History",
    "Imagination",
    "Inputs",
    "NoiseSchedule",
    "Quantiles",
    "ReplayBuffer",
    "ResidualMLP",
    "SoftActor",
    "StepTransformer",
    "TanhGaussian",
    "TemporalUNet",
    "Transformer",
    "best_of",
    "cosine_betas",
    "cosine_decay",
    "encoder_for",
    "euler",
    "flow_path",
    "frozen_copy",
    "linear_warmup",
    "mlp",
    "play_chunks",
    "polyak_update",
    "sinusoidal_embedding",
    "start_near_zero",
    "vp_betas",
]
