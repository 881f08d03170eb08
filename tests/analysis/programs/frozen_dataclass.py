from dataclasses import dataclass

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
x = torch.randn(4, 3)


@dataclass(frozen=True)
class Output:
    t: torch.Tensor


o = Output(model(x).exp())
o.t.mul_(2)  # fault
print(o.t)
o.t.sum().backward()
