import torch
from torch import nn

torch.manual_seed(0)


class Norm(nn.Module):
    def __init__(self, d):
        super().__init__()
        self.register_buffer("var", torch.ones(d))
        self.fc = nn.Linear(d, d)

    def forward(self, x):
        h = self.fc(x)
        if self.training:
            self.var.mul_(0.9).add_(0.1 * h.detach().var(0))  # fault
        return h / self.var


model = Norm(3)
(model(torch.randn(4, 3)).sum() + model(torch.randn(4, 3)).square().sum()).backward()
