import torch
from torch import nn

torch.manual_seed(0)
generator = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 1))
opt = torch.optim.SGD(generator.parameters(), lr=0.1)
noise = torch.randn(6, 2)
sample = generator(noise)
for _ in range(3):
    loss = sample.square().mean()
    opt.zero_grad()
    loss.backward(retain_graph=True)
    opt.step()
