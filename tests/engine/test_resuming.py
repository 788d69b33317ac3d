"""A trial that resumes from a parked copy equals one that starts cold, bit for bit."""

from itertools import zip_longest

import pytest
from engine.desk import Case, Desk

SAMPLE = ("report-", "notebook-shuttlecock", "lbfgs-dose", "ring-gan", "running-norm")


@pytest.fixture(scope="module")
def parking(tmp_path_factory):
    """With two threads, since a fork hangs in OpenMP only if there is more than one."""
    folder = tmp_path_factory.mktemp("parking").resolve()
    shared = Desk(folder, AUTOFIX_PARK="always", OMP_NUM_THREADS="2", OMP_WAIT_POLICY="PASSIVE")
    yield shared
    shared.close()


def facts(run):
    trace, fault = run.trace, run.trace.fault
    return {
        "passes": [(made.stack, made.call, repr(made.loss)) for made in trace.passes],
        "steps": [(step.stack, step.gradients, step.weights, step.sources) for step in trace.steps],
        "batches": trace.digests,
        "ending": [trace.ended, trace.reason, fault and (fault.kind, fault.stack, fault.passes)],
        "lines not run": trace.not_run,
        "parameters": list(trace.parameters.items()),
    }


def assert_resumed_equal_cold(desk, command=("train.py",), **settings):
    resumed = [run for run in desk.trials.runs if run.outcome.resumed_at]
    for run, cold in zip(resumed, desk.cold(resumed, command, **settings), strict=True):
        assert not cold.outcome.resumed_at
        seen, expected = facts(run), facts(cold)
        if run.trace.ran_out_of_time or cold.trace.ran_out_of_time:  # One got further.
            names = ("passes", "steps", "batches")
            pairs = [(n, *pair) for n in names for pair in zip(seen[n], expected[n], strict=False)]
        else:
            pairs = [(n, *pair) for n in seen for pair in zip_longest(seen[n], expected[n])]
        # Single sizes also count garbage, which is collected at other moments.
        if len(run.trace.sizes) == len(cold.trace.sizes) > 0:
            assert min(s.size for s in run.trace.sizes) == min(s.size for s in cold.trace.sizes)
        assert [pair for pair in pairs if pair[1] != pair[2]][:1] == []
    return resumed


def listed():
    for case in Case.all("**"):
        is_sampled = "cases" in case.folder.parts[-2:] and str(case).startswith(SAMPLE)
        yield pytest.param(case, id=str(case), marks=() if is_sampled else pytest.mark.slow)


@pytest.mark.parametrize("case", list(listed()))
def test_a_fixture(parking, case):
    report = parking.lay_case(case).fix(case.command, write=False, **case.options)
    resumed = assert_resumed_equal_cold(parking, case.command, **case.options)
    if str(case).startswith(SAMPLE) and report.choices:
        assert resumed
    if case.outcome != "missed":
        expected = "unfixed" if case.outcome == "asked" else case.settings["expect"]
        assert report.status == {"fixed": "fixable"}.get(expected, expected), report.summary


def test_a_compiled_model_with_a_branch_is_healthy(parking):
    model = """
        from torch import nn

        class Net(nn.Linear):
            def forward(self, x):
                if self.training:
                    x = x * 2
                return super().forward(x)
    """
    train = """
        import torch
        from model import Net

        net = Net(4, 1)
        optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
        compiled = torch.compile(net, backend="aot_eager")
        for step in range(4):
            optimizer.zero_grad()
            compiled(torch.randn(8, 4)).square().mean().backward()
            optimizer.step()
    """
    report = parking.lay(train, model=model).fix()
    assert report.status == "healthy", report.summary
    assert parking.trials.runs[-1].outcome.resumed_at
