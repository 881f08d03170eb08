import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
import contextlib


@contextlib.contextmanager
def frozen(m):
    for p in m.parameters():
        p.requires_grad_(False)
    try:
        yield
    finally:
        for p in m.parameters():
            p.requires_grad_(True)


model = nn.Linear(3, 3)
with frozen(model):
    t = model(torch.randn(2, 3)).sigmoid()
t *= 2
F.mse_loss(model(torch.randn(2, 3)), t).backward()
