import torch
from torch import nn

torch.manual_seed(0)
fc, x = nn.Linear(4, 4), torch.randn(6, 4)
with torch.autocast(x.device.type, dtype=torch.bfloat16):
    out = fc(x).tanh()
    out = (out + x).to(out.dtype)
out.float().square().mean().backward()
