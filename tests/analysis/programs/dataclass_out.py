import torch
from torch import nn

torch.manual_seed(0)
from dataclasses import dataclass


@dataclass
class Out:
    probs: torch.Tensor
    aux: float = 0.0


model = nn.Linear(3, 3)
o = Out(probs=model(torch.randn(2, 3)).softmax(-1))
o.probs += 1e-3  # fault
o.probs.log().sum().backward()
