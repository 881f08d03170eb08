import torch
from torch import nn

torch.manual_seed(0)

class Adapted(nn.Module):
    def __init__(self, base, width):
        super().__init__()
        self.base, self.update = base, nn.Linear(width, width)

    def forward(self, x):
        result = self.base(x.tanh() * 2)
        result += self.update(x)
        return result


__all__ = ["Adapted"]

if __name__ == "__main__":
    Adapted(nn.Linear(4, 4), 4)(torch.randn(6, 4)).square().mean().backward()
