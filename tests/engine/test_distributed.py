"""DistributedDataParallel's objections, in other shapes than the fixtures', and with two ranks."""

import pytest
from engine.desk import HEAD, changed_lines, rules

pytestmark = pytest.mark.slow
SCRIPT = """
import os
import tempfile
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.checkpoint import checkpoint


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(4, 4)
        self.last = nn.Linear(4, 4)

    def forward(self, x):
        return {forward}


def work(rank, ranks, folder):
    dist.init_process_group("gloo", f"file://{{folder}}/store", rank=rank, world_size=ranks)
    torch.manual_seed(rank)
    model = DDP(Net(){options})
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(6):
        optimizer.zero_grad()
        {loss}.square().mean().backward()
        optimizer.step()
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        {start}
"""


def script(forward, options="", loss="model(torch.randn(8, 4))", start="work(0, 1, folder)"):
    return HEAD + SCRIPT.format(forward=forward, options=options, loss=loss, start=start)


def mended(desk, source):
    report = desk.lay(source).fix()
    assert (report.status, rules(report)) == ("fixable", ["distributed"]), report.summary
    assert report.verification.evidence == "reference"
    (_, added) = changed_lines(report)
    return report.findings[0], added


def test_two_ranks_that_use_different_layers(desk):
    source = script(
        "self.last(x) if dist.get_rank() else self.first(x)",
        start="torch.multiprocessing.start_processes(work, (2, folder), 2, start_method='fork')",
    )
    finding, added = mended(desk, source)
    assert "find_unused_parameters=True" in added
    assert f"self.{finding.message.split('`')[1].partition('.')[0]} = " in finding.cause.source


def test_parameters_behind_a_checkpoint_are_not_written_off(desk):
    finding, added = mended(
        desk, script("self.last(checkpoint(self.first, x, use_reentrant=True))")
    )
    assert "`first.weight`" in finding.message
    assert "use_reentrant=False" in added


def test_a_detached_layer_is_a_question(desk):
    source = script("self.last(self.first(x).detach())")
    report = desk.lay(source).fix()
    assert (report.status, len(report.choices), desk.text()) == ("unfixed", 1, source)


def test_two_backward_passes_become_one(desk):
    loss = "a, b = model(torch.randn(8, 4))\n        a.backward(retain_graph=True)\n        b"
    source = script("self.first(x).mean(), self.last(self.first(x))", loss=loss)
    report = desk.lay(source).fix()
    assert (report.status, rules(report)) == ("fixable", ["distributed"]), report.summary
    assert "(a + b.square().mean()).backward()" in desk.text()


def test_a_layer_that_is_used_outside_forward(desk):
    loss = "model.module.last(model(torch.randn(8, 4)))"
    finding, added = mended(desk, script("self.first(x)", ", find_unused_parameters=True", loss))
    assert "`last." in finding.message
    assert added.endswith("DDP(Net())")


#: Gloo's threads run only while the script waits, so they still hold its last step when it ends.
STARVE_OTHER_THREADS = """
    core = min(os.sched_getaffinity(0))
    for thread in map(int, os.listdir("/proc/self/task")):
        os.sched_setaffinity(thread, [core])
        if thread != os.getpid():
            os.sched_setscheduler(thread, os.SCHED_IDLE, os.sched_param(0))
    torch.manual_seed(rank)"""


def test_a_group_that_is_destroyed_straight_after_a_step(desk):
    source = script("self.last(self.first(x))")
    report = desk.lay(source.replace("\n    torch.manual_seed(rank)", STARVE_OTHER_THREADS)).fix()
    assert report.status == "healthy", report.summary
