import torch
from torch import nn

torch.manual_seed(0)
cell = nn.LSTMCell(2, 3)
opt = torch.optim.SGD(cell.parameters(), lr=0.1)
state = None
for _ in range(3):
    state = cell(torch.randn(4, 2), state)
    opt.zero_grad()
    state[0].square().mean().backward(retain_graph=True)
    opt.step()
    state = tuple(t.detach() for t in state)
