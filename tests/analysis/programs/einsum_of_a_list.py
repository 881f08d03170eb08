import torch
from torch import nn

torch.manual_seed(0)
x = torch.randn(4, 3)


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.q = nn.Linear(3, 3)
        self.register_buffer("queue", torch.randn(3, 8))

    @torch.no_grad()
    def enq(self, k):
        self.queue[:, :4] = k.T  # fault

    def forward(self, x):
        q = self.q(x)
        l = torch.einsum("nc,ck->nk", [q, self.queue.detach()])
        self.enq(x)
        return l


model = M()
model(x).sum().backward()
