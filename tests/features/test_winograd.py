import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from auricle.features.winograd import Winograd, use_winograd


@given(st.integers(1, 40), st.integers(1, 30), st.integers(1, 9), st.booleans())
def test_it_equals_a_direct_convolution(rows, columns, channels, bias):
    torch.manual_seed(0)
    direct = nn.Conv2d(channels, 5, 3, padding=1, bias=bias).requires_grad_(False)
    maps = torch.randn(1 + 256 // (rows * columns), channels, rows, columns)
    layer = Winograd(direct)
    torch.testing.assert_close(layer(maps), direct(maps), atol=1e-4, rtol=0)
    assert "kernels" in vars(layer)


def test_only_plain_wide_convolutions_are_replaced():
    changes = [{}, {"stride": 2}, {"dilation": 2}, {"groups": 2}, {"padding_mode": "reflect"}, {"out_channels": 64}]
    usual = {"in_channels": 8, "out_channels": 128, "kernel_size": 3, "padding": 1}
    network = nn.Sequential(nn.Sequential(*(nn.Conv2d(**usual | change) for change in changes)))
    use_winograd(network)
    assert [type(layer) for layer in network[0]] == [Winograd] + [nn.Conv2d] * 5
