import torch
from torch import nn

torch.manual_seed(0)

class Sign(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sign()

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        grad = grad.clone()
        grad[x.abs() > 0.5] = 0
        return grad


shortcut, branch, x = nn.Linear(4, 4), nn.Linear(4, 4), torch.randn(6, 4)
(shortcut(x) + Sign.apply(branch(x))).square().mean().backward()
