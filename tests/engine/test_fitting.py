"""A trial fits where the model fits: it copies little, and seldom waits for the device."""

import subprocess
import sys

import numpy
import pytest
import torch
from engine.desk import HEAD
from torch import nn

from autofix.model.reference import COPY_ON_SAVE, KEEP_GRAPHS, TOLERANT
from autofix.target.repairs.copying import Copies
from autofix.target.repairs.holding import Hold
from autofix.target.repairs.shelving import Shelf
from autofix.trials.runs import Watch
from autofix.verify import gradients

COUNTED = (
    HEAD
    + """
reads = 0

def counting(original):
    def read(tensor, *args):
        global reads
        reads += 1
        return original(tensor, *args)
    return read

for name in ("item", "tolist", "__bool__", "__float__", "__int__", "numpy"):
    setattr(torch.Tensor, name, counting(getattr(torch.Tensor, name)))
net = nn.Sequential(*(nn.Linear(2, 2) for _ in range(40)))
data = torch.utils.data.TensorDataset(torch.randn(64, 2), torch.arange(64))
batches = iter(torch.utils.data.DataLoader(data, batch_size=2))
{make}
for step in range(8):
    for _ in range({passes}):
        net(next(batches)[0]).square().mean().backward()
    {update}
    print(reads)
    reads = 0
"""
)
ALL = "optimizer = torch.optim.SGD(net.parameters(), lr=0.1)"
STEP = "optimizer.step(); optimizer.zero_grad()"
LOOPS = {
    "plain": (ALL, 1, STEP),
    "zeroed in place": (ALL, 1, "optimizer.step(); optimizer.zero_grad(set_to_none=False)"),
    "accumulated": (ALL, 4, STEP),
    "half left out": (ALL.replace("net.", "net[20:]."), 1, STEP),
    "by hand": ("", 1, "for w in net.parameters(): w.data -= 0.1 * w.grad; w.grad = None"),
}


@pytest.mark.parametrize("name", LOOPS)
@pytest.mark.parametrize("watch", [Watch(), Watch(traced=False, held=True)], ids=["traced", "held"])
def test_a_step_reads_from_the_device_at_most_five_times(desk, name, watch):
    make, passes, update = LOOPS[name]
    seen = desk.lay(COUNTED.format(make=make, passes=passes, update=update)).watch(watch).trace
    reads = list(map(int, seen.stdout.split()))
    assert len(reads) == len(seen.steps) == 8
    assert 0 < max(reads) <= 5


def test_a_saved_copy_keeps_its_strides():
    copies = Copies(lambda: False, Shelf())
    for values in (torch.arange(8.0), torch.from_numpy(numpy.arange(8.0))):
        mask = values.expand(2, 4, 8)
        saved = copies.unpack(copies.pack(mask))
        assert (saved.stride(), torch.equal(saved, mask)) == (mask.stride(), True)


def test_only_what_is_overwritten_is_copied():
    copies, weight = Copies(lambda: False, Shelf()), nn.Parameter(torch.ones(4, 4))
    first, second = (copies.unpack(copies.pack(weight.t())) for _ in range(2))
    place = torch._C._data_address
    assert place(first) == place(second) == place(weight)
    weight.data.add_(1)
    assert place(first) == place(second) != place(weight)
    assert (first.sum(), weight.sum()) == (16, 32)


def test_an_array_still_shares_the_memory_of_a_saved_tensor():
    copies, tensor = Copies(lambda: False, Shelf()), torch.ones(4)
    array = tensor.numpy()
    packed = copies.pack(tensor)
    array += 1
    tensor += 1
    assert (copies.unpack(packed).sum(), tensor.sum(), array.sum()) == (4, 12, 12)


@pytest.mark.parametrize(
    "make",
    [
        lambda weights: torch.optim.SGD(weights, lr=0.1, momentum=0.9, weight_decay=0.1),
        lambda weights: torch.optim.AdamW(weights, fused=True),
        lambda weights: torch.optim.Adam(weights, foreach=True),
        torch.optim.Rprop,
        type("Own", (torch.optim.Adam,), {}),
    ],
)
def test_a_held_step_leaves_weights_and_gradients_as_they_were(make):
    net = nn.Sequential(nn.Conv2d(2, 3, 2), nn.Conv2d(3, 1, 1))
    weights = list(net.to(memory_format=torch.channels_last).parameters())
    optimizer, hold = make(weights), Hold(nudges=False)
    net(torch.randn(1, 2, 4, 4)).sum().backward()
    before = [(w.data_ptr(), w.tolist(), w.grad.tolist()) for w in weights]
    hold.before_step(optimizer, has_closure=False)
    optimizer.step()
    hold.after_step()
    assert [(w.data_ptr(), w.tolist(), w.grad.tolist()) for w in weights] == before
    assert len(optimizer.state) == len(weights)


TWO_LOSSES = (
    HEAD
    + """
net = nn.Sequential(*(m for _ in range(6) for m in (nn.Linear(32, 32), nn.Tanh())))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for step in range(2):
    out = net(torch.randn(100_000, 32)).t().square()
    optimizer.zero_grad()
    out.mean().backward({retain})
    {between}
    out.std().backward()
    optimizer.step()
"""
)


@pytest.mark.parametrize("repairs", [KEEP_GRAPHS, TOLERANT], ids=["kept", "copied"])
def test_a_graph_that_was_moved_out_of_the_way_gives_the_same_gradients(desk, repairs):
    expected = desk.lay(TWO_LOSSES.format(retain="retain_graph=True", between="")).watch().trace
    desk.lay(TWO_LOSSES.format(retain="", between=""))
    result = gradients.compare(desk.watch(Watch(repairs=repairs, traced=False)).trace, expected)
    assert (result.steps, result.agrees) == ({0: 2}, True)


def test_a_write_is_still_noticed_in_a_graph_that_was_moved(desk):
    source = TWO_LOSSES.format(retain="", between="x.add_(1)").replace(
        "net(torch", "net(x := torch"
    )
    seen = desk.lay(source).watch(Watch(repairs=KEEP_GRAPHS, traced=False)).trace
    assert (len(seen.passes), "inplace operation" in seen.failure) == (1, True)


MEASURED = (
    HEAD
    + """
width, rows, dtype = {}
layers = (nn.Linear(width, width, dtype=dtype) for _ in range(12))
net = nn.Sequential(*(m for layer in layers for m in (layer, nn.Tanh())))
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
for step in range(2):
    loss = net(torch.randn(rows, width, dtype=dtype)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
"""
)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("model", ["64, 200_000, torch.float32", "4096, 2, torch.bfloat16"])
def test_no_trial_takes_much_more_memory_than_the_plain_run(desk, model):
    desk.lay(MEASURED.format(model))
    plain = int(subprocess.check_output([sys.executable, "train.py"], cwd=desk.folder))
    references = (COPY_ON_SAVE, KEEP_GRAPHS, TOLERANT)
    watches = [Watch(repairs=repairs, traced=False) for repairs in references]
    for watch in (Watch(), Watch(traced=False, held=True), *watches):
        assert int(desk.watch(watch).trace.stdout) <= 1.3 * plain, watch
