import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 4)
logits, loss = model(torch.randn(3)), 0
for _ in range(3):
    policy = torch.distributions.Categorical(logits=logits)
    action = policy.sample()
    loss = loss - policy.log_prob(action)
    logits[action] = -1e9  # fault
loss.backward()
