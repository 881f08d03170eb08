import torch
from torch import nn

torch.manual_seed(0)

class Contrast(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Linear(4, 3)
        self.register_buffer("queue", torch.randn(3, 8))

    def forward(self, x):
        query = self.encode(x)
        logits = query @ self.queue
        self.queue[:, :2] = query.detach().T
        return logits


model = Contrast()
for _ in range(2):
    model(torch.randn(2, 4)).logsumexp(1).sum().backward()
