"""The models. Each has a config, which needs no torch, beside the network that it builds."""

from auricle.models.adoption import register
from auricle.models.base import MODELS, ModelConfig, Need
from auricle.models.baselines import classical as classical
from auricle.models.baselines import config as config
from auricle.models.geometric.config import GraphModel
from auricle.models.hetero.config import Hetero
from auricle.models.hgrl.config import Hgrl
from auricle.models.memory.config import Memory
from auricle.models.probe.config import Auto, Probe

__all__ = ["MODELS", "Auto", "GraphModel", "Hetero", "Hgrl", "Memory", "ModelConfig", "Need", "Probe", "register"]
