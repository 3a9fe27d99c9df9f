"""Starting a stack's networks from their folds' probes, so that they learn what those leave."""

import numpy as np
import torch
from scipy import special
from threadpoolctl import threadpool_limits

from auricle.models.nodes import Inputs, Nodes
from auricle.models.probe.network import LinearProbe
from auricle.training.batches import Source, shared_tensor
from auricle.training.network import PROBE_OUTPUTS
from auricle.training.probe import solve_probe
from auricle.training.ridge import Reader
from auricle.training.spec import Fit, FitSpec
from auricle.training.stack import Stack

ROWS_AT_ONCE = 128
HELD_BYTES = 256 << 20  # of pooled vectors, which are otherwise pooled again for each pass
# The network counts in full if it clearly gains: by a test over subjects, or by so large a share of the loss.
SURE, LARGE_GAIN = 0.995, 0.5
UNPROVEN_GAIN = 0.25


class ProbeStart:
    """A probe fits its own rows too well, so in training and validation each gets the output without its subject."""

    def __init__(self, stack: Stack, spec: FitSpec, source: Source, targets: np.ndarray, fits: list[Fit]) -> None:
        assert stack.network.probe is not None
        read, folds = _reader(stack.network.probe, source), [fit.without_seed for fit in fits]
        distinct = list(dict.fromkeys(folds))
        outputs = np.zeros((len(distinct), len(targets), spec.task.outputs), np.float32)
        with threadpool_limits(torch.get_num_threads(), "blas"):
            for table, fold in zip(outputs, distinct):
                own = [at for at, other in enumerate(folds) if other == fold]
                fit = fits[own[0]]
                probe = solve_probe(spec, read, targets, fit)
                if spec.task.rating:
                    probe = probe.in_standard_units(*stack.state["rating_scale"][own[0]].tolist())
                table[fit.validation] = probe.outputs(read, fit.validation)
                table[probe.rows] = probe.left_out
                for name, values in probe.tensors().items():
                    stack.state[f"probe.{name}"][own] = shared_tensor(values.astype(np.float32), source.device)
        self.outputs = shared_tensor(outputs, source.device)
        self.folds = shared_tensor(np.c_[list(map(distinct.index, folds))], source.device)

    def added_to(self, inputs: Inputs, rows: np.ndarray) -> Inputs:
        """`rows` is [fit, sample]."""
        values = self.outputs[self.folds, shared_tensor(rows, self.outputs.device)][:, :, None]
        return inputs | {PROBE_OUTPUTS: Nodes(values, values[..., 0], values[..., 0])}


def earned_gain(before: np.ndarray, after: np.ndarray, fit: Fit) -> float:
    """From each validation row's share of the loss, with the probe alone and with the network too.

    The best of many epochs on a few subjects is mostly lucky, and its whole output would then lose to the probe.
    """
    units = fit.validation if fit.units is None else fit.units[fit.validation]
    gains = np.bincount(np.unique(units, return_inverse=True)[1], (before - after)[: len(units)])
    if gains.sum() > LARGE_GAIN * before.sum():
        return 1.0
    is_sure = (count := len(gains)) > 1 and gains.mean() > special.stdtrit(count - 1, SURE) * gains.std(
        ddof=1
    ) / count**0.5
    return 1.0 if is_sure else UNPROVEN_GAIN


def _reader(probe: LinearProbe, source: Source) -> Reader:
    def read(rows: np.ndarray) -> np.ndarray:
        batches = source.batches([rows[at : at + ROWS_AT_ONCE] for at in range(0, len(rows), ROWS_AT_ONCE)])
        return np.concatenate([probe.vectors(inputs).cpu().numpy() for inputs in batches])

    if 4 * len(probe.centre) * source.chunks > HELD_BYTES:
        return read
    return read(np.arange(source.chunks)).__getitem__
