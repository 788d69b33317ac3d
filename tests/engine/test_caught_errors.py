"""A script that catches its own error and exits with status 0."""

import textwrap

import pytest
from engine.desk import HEAD

START = (
    HEAD
    + """
import logging, sys, threading, traceback
net = nn.Linear(4, 1)
optimizer = torch.optim.SGD(net.parameters(), lr=0.05)

def learn(is_bad):
    optimizer.zero_grad()
    net(torch.randn(16, 5 if is_bad else 4)).square().mean().backward()
    optimizer.step()

def main(bad):
    for step in range(20):
        learn(step == bad)
"""
)


def round_all(handler, call="main(3)"):
    return f"try:\n    {call}\nexcept Exception as error:\n    {handler}"


def in_the_loop(handler, is_bad):
    return "for step in range(20):\n" + textwrap.indent(
        round_all(handler, f"learn({is_bad})"), "    "
    )


ENDED = {
    "printed": round_all("print('failed:', error)"),
    "after tracing has ended": round_all("traceback.print_exc()", "main(15)"),
    "logged to a file": "logging.basicConfig(filename='log')\n"
    + round_all("logging.exception('')"),
    "before any pass": round_all("print(error)", "main(0)"),
    "break": in_the_loop("print(error); break", "step == 3"),
    "exit": in_the_loop("print(error); sys.exit(0)", "step == 3"),
    "every later batch skipped": in_the_loop("print(error)", "step >= 3"),
    "once for each seed": "for seed in range(2):\n"
    + textwrap.indent(round_all("print(error)"), "    "),
    "in a thread": "threading.Thread(target=main, args=(3,)).start()",
}
TRAINS_ON = {
    "a batch skipped": in_the_loop("print(error)", "step == 3"),
    "the last batch skipped": in_the_loop("print(error); continue", "step == 19"),
    "the last two of each ten": in_the_loop("print(error)", "step % 10 > 7"),
    "a retry": round_all("print(error); main(None)"),
    "an error after training": "main(None)\n" + round_all("print(error)", "import no_plots"),
}


@pytest.mark.parametrize("name", ENDED)
def test_the_report_gives_the_error_that_ended_training(desk, name):
    report = desk.lay(START + ENDED[name]).fix()
    assert report.status == "inconclusive", report.summary
    assert "RuntimeError: mat1 and mat2 shapes cannot be multiplied" in report.summary
    assert "ran to its end" not in report.summary


@pytest.mark.parametrize("name", TRAINS_ON)
def test_an_error_that_training_outlives_is_no_matter(desk, name):
    report = desk.lay(START + TRAINS_ON[name]).fix()
    assert (report.status, "ran to its end" in report.summary) == ("healthy", True)


def test_an_exception_of_the_scripts_own_may_be_its_way_to_stop(desk):
    stops = "class Converged(Exception):\n    pass\n"
    stops += round_all("print('done')", "main(None); raise Converged")
    report = desk.lay(START + stops).fix()
    assert (report.status, "Converged" in report.summary) == ("healthy", True)


def test_a_patch_says_that_the_script_then_catches_another_error(desk):
    source = START.replace(".square()", ".sigmoid().mul_(2)") + ENDED["printed"]
    report = desk.lay(source).fix()
    assert (report.status, "cannot be multiplied" in report.summary) == ("fixable", True)
