import os

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
x = torch.randn(4, 3)
a, b, c, d, e, f, g = model(x), model(x), model(x), model(x), model(x), model(x), model(x)
levels = [a, b, c, d, e, f, g]
d *= 3
(d.sum() + levels[int(os.environ.get("NO_SUCH_LEVEL", "3"))].sum()).backward()
