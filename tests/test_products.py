import subprocess
import sys

import torch

from auricle.models.dropout import dropout

# In a process of its own, since the kernels stay replaced.
AGAINST_DOUBLE = """
import torch
from auricle.hardware import prepare_worker

def results(kind):
    torch.manual_seed(0)
    x, w, b, a = (torch.randn(s).to(kind).requires_grad_() for s in [(2, 160, 128), (144, 128), (144,), (2, 160, 160)])
    y = torch.baddbmm(b, a, torch.nn.functional.linear(x, w, b)) @ w / 1000
    return [y, *torch.autograd.grad(torch.bmm(y, y.mT).sum(), [x, w, b, a])]

prepare_worker(1)
for found, exact in zip(results(torch.float32), results(torch.float64)):
    assert (found - exact).abs().max() < 1e-5 * exact.abs().max()
print("equal")
"""


def test_a_workers_float32_products_are_right():
    assert subprocess.check_output([sys.executable, "-c", AGAINST_DOUBLE], text=True) == "equal\n"


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    ones = torch.ones(333, 301)
    dropped = dropout(ones, 0.25, training=True)
    assert abs((dropped == 0).float().mean() - 0.25) < 0.01 and abs(dropped.mean() - 1) < 0.01
    assert dropout(ones, 0.25, training=False) is ones
