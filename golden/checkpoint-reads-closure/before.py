import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)
fc, bias = nn.Linear(4, 4), torch.randn(4)
x = torch.randn(6, 4, requires_grad=True)


def run(x):
    def layer(h):
        return (fc(h) + bias).tanh()

    for _ in range(2):
        x = checkpoint(layer, x, use_reentrant=False)
        bias.mul_(0.5)
    return x


run(x).square().mean().backward()
