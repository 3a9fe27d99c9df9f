"""The models. Each has a config, which needs no torch, beside the network that it builds."""

from auricle.models.base import MODELS, ModelConfig, Need, register
from auricle.models.baselines import classical as classical
from auricle.models.baselines import config as config
from auricle.models.hetero.config import Hetero
from auricle.models.hgrl.config import Hgrl
from auricle.models.memory.config import Memory

__all__ = ["MODELS", "Hetero", "Hgrl", "Memory", "ModelConfig", "Need", "register"]
