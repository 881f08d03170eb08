import torch
from torch import nn

torch.manual_seed(0)
generator = nn.Linear(2, 4)
critic = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
generator_opt = torch.optim.SGD(generator.parameters(), lr=0.1)
critic_opt = torch.optim.SGD(critic.parameters(), lr=0.1)
for _ in range(3):
    fake = critic(generator(torch.randn(6, 2))).mean()
    critic_loss = fake - critic(torch.randn(6, 4)).mean()
    critic_opt.zero_grad()
    critic_loss.backward(retain_graph=True)
    critic_opt.step()  # the critic learns
    generator_opt.zero_grad()
    (-fake).backward()
    generator_opt.step()
