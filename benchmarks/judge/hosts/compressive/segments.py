import torch
from compressive_transformer_pytorch import CompressiveTransformer
from torch import nn

torch.manual_seed(0)
model = CompressiveTransformer(
    num_tokens=10, dim=8, seq_len=4, depth=2, heads=2, mem_len=4, cmem_len=2, cmem_ratio=2
)
optimizer = torch.optim.Adam(model.parameters(), 1e-2)
tokens = (torch.randint(10, (2, 1)) + torch.arange(25)) % 10
memories = None
for at in range(0, 24, 4):
    logits, memories, auxiliary = model(tokens[:, at : at + 4], memories=memories)
    loss = (
        nn.functional.cross_entropy(logits.transpose(1, 2), tokens[:, at + 1 : at + 5]) + auxiliary
    )
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"position {at} loss {loss.item():.4f}")
