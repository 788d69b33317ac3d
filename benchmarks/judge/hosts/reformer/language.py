import torch
from reformer_pytorch import ReformerLM
from torch import nn

torch.manual_seed(0)
model = ReformerLM(
    num_tokens=10,
    dim=8,
    depth=2,
    max_seq_len=8,
    heads=2,
    dim_head=4,
    bucket_size=2,
    n_hashes=1,
    causal=True,
)
optimizer = torch.optim.Adam(model.parameters(), 1e-2)
for step in range(6):
    tokens = (torch.randint(10, (2, 1)) + torch.arange(9)) % 10
    loss = nn.functional.cross_entropy(model(tokens[:, :-1]).transpose(1, 2), tokens[:, 1:])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f}")
