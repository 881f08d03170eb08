import torch
from torch import nn

torch.manual_seed(0)
model = nn.ModuleDict(dict(e=nn.Embedding(5, 3), o=nn.Linear(3, 5)))
ids = torch.zeros(2, 4, dtype=torch.long)
loss = 0
for t in range(3):
    logits = model.o(model.e(ids[:, t]))
    ids[:, t + 1] = logits.argmax(-1)  # fault
    loss = loss + logits.logsumexp(-1).sum()
loss.backward()
