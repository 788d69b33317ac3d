"""The training programs that benchmarks/speed.py times."""

HEAD = "import sys, time\nimport torch\nfrom torch import nn\n"

_TIMED = """
optimizer = torch.optim.Adam(net.parameters(), lr=1e-3)
torch.autograd.set_detect_anomaly("anomaly" in sys.argv)
for _ in range(100 if "anomaly" not in sys.argv else 20):
    began = time.perf_counter()
    optimizer.zero_grad()
    loss().backward()
    optimizer.step()
    print(time.perf_counter() - began)
"""
TRANSFORMER = f"""{HEAD}
layer = nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
net = nn.TransformerEncoder(layer, 4)
tokens = torch.randn(8, 64, 128)
loss = lambda: net(tokens).square().mean()
{_TIMED}"""
TINY_RNN = f"""{HEAD}
net = nn.ModuleList([nn.Linear(8, 8), nn.Linear(8, 8)])
frames = torch.randn(200, 4, 8)

def loss():
    state = torch.zeros(4, 8)
    for frame in frames:
        state = torch.tanh(net[0](frame) + net[1](state))
    return state.square().mean()
{_TIMED}"""


def carried(frames: int = 4, steps: int = 8) -> str:
    """A recurrence that is never cut. Each frame adds two nodes to the graph."""
    return f"""{HEAD}
weight = nn.Parameter(torch.ones(4))
optimizer = torch.optim.SGD([weight], lr=0.01)
state = torch.zeros(4)
for piece in torch.randn({steps * frames}, 4).split({frames}):
    for frame in piece:
        state = torch.tanh(torch.addcmul(state, weight, frame))
    optimizer.zero_grad()
    state.sum().backward()
    optimizer.step()
"""


#: Most activations are saved twice: by the layer that makes one, and by the next.
ACTIVATIONS = f"""{HEAD}
layers = nn.ModuleList(nn.Linear(256, 256) for _ in range(24))
optimizer = torch.optim.SGD(layers.parameters(), lr=0.01)
for _ in range(4):
    h = torch.randn(32_768, 256)
    for gate, layer in zip(layers[::2], layers[1::2]):
        h = gate(h).sigmoid() * layer(h).tanh()
    loss = h.square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""

BFLOAT16_WEIGHTS = f"""{HEAD}
layers = (nn.Linear(4096, 4096, dtype=torch.bfloat16) for _ in range(20))
net = nn.Sequential(*(m for layer in layers for m in (layer, nn.Tanh())))
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
for _ in range(4):
    loss = net(torch.randn(8, 4096, dtype=torch.bfloat16)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""
