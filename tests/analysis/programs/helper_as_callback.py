import concurrent.futures as cf

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
x = torch.randn(4, 3)


def shift(t):
    t += 1
    return t


shift(model(x)).sum().backward()
h = model(x)
with cf.ThreadPoolExecutor() as e:
    e.submit(shift, h).result()
print(h)
