import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Linear(4, 3)
rows = [{"x": torch.randn(4), "y": n % 3} for n in range(8)]
for given in torch.utils.data.DataLoader(rows, batch_size=4):
    batch = {name: value.to("cpu") for name, value in given.items()}
    clean = model(batch["x"])
    batch["x"] += 0.1  # fault
    (F.cross_entropy(clean, batch["y"]) + F.mse_loss(model(batch["x"]), clean)).backward()
