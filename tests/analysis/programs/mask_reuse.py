import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 4)
mask = torch.zeros(2, 4, dtype=torch.bool)
lp = []
for t in range(3):
    p = model(torch.randn(2, 3)).masked_fill(mask, -1e9).log_softmax(-1)
    a = p.argmax(-1, keepdim=True)
    lp.append(p.gather(1, a))
    mask.scatter_(1, a, True)  # fault
sum(lp).sum().backward()
