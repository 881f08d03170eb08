import torch
from torch import nn

torch.manual_seed(0)
model = nn.ModuleDict(
    {"g": nn.Linear(3, 3), "d": nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 1))}
)
opts = {k: torch.optim.Adam(m.parameters(), lr=0.1) for k, m in model.items()}
scaler = torch.amp.GradScaler("cpu")
for _ in range(2):
    out = model["d"](model["g"](torch.randn(4, 3))).mean()
    opts["d"].zero_grad()
    scaler.scale(out).backward(retain_graph=True)
    scaler.step(opts["d"])  # fault
    opts["g"].zero_grad()
    scaler.scale(-out).backward()
    scaler.step(opts["g"])
    scaler.update()
