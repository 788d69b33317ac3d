"""A question in each format, and at the prompt of a real terminal."""

import json
import os
import re
from dataclasses import replace

import pexpect
import pytest
from front.helpers import ASKS, BIN, DIFF, QUESTION, put

from autofix import Report, render


def test_text():
    shown = render(QUESTION)
    assert shown[shown.index("\nquestion") :] == (
        """
question: should `memory` carry over from one batch to the next?

  1. yes: keep its value    loss after 100 steps: 0.412
     if the batches continue each other
     in its favour: the loader does not shuffle
       train.py:17
           for index, (audio, speech) in enumerate(pieces):
     +         memory = memory.detach()
               loss = 0

  2. no: start afresh       loss after 100 steps: 0.377
       train.py:17
           for index, (audio, speech) in enumerate(pieces):
     +         memory = torch.zeros(0)
               loss = 0

unfixed: Only you can say which is meant.
Both are verified. Run again with --apply --choose 1 or 2.
"""
    )
    assert shown.count("memory.detach()") == 1


@pytest.mark.parametrize("format", ["markdown", "github", "sarif", "json", "prompt"])
def test_every_format_has_the_question_and_its_choices(format):
    shown = render(QUESTION, format)
    for part in ("carry over from one batch", "yes: keep its value", "no: start afresh"):
        assert part in shown


def test_a_question_survives_json():
    assert Report.from_json(json.loads(render(QUESTION, "json"))) == QUESTION


def test_a_decided_report_lists_only_its_other_choices():
    shown = render(replace(QUESTION, status="fixable", question="", diff=DIFF, findings=()))
    assert "also possible, with --choose 2: no: start afresh\n  loss after 100 steps" in shown
    assert "--choose 1" not in shown


@pytest.mark.parametrize("answer", ["2", pytest.param("", marks=pytest.mark.slow)])
def test_a_terminal_is_asked_until_it_answers(tmp_path, answer):
    put(tmp_path, "train.py", ASKS)
    arguments = ["python", "train.py", "--apply", "--proposer", "echo I cannot tell"]
    env = os.environ | {"TERM": "xterm", "NO_COLOR": "1", "PATH": f"{BIN}:{os.defpath}"}
    with pexpect.spawn(
        str(BIN / "autofix"), arguments, cwd=tmp_path, env=env, timeout=300, encoding="utf-8"
    ) as terminal:
        terminal.expect_exact("Write which choice? [1/2")
        early, _, question = terminal.before.rpartition("\r\x1b[K")
        terminal.sendline("9")
        terminal.expect_exact("Write which choice? [1/2")
        terminal.sendline(answer)
        rest = terminal.read()
    assert "\r\x1b[Kerror[carried-state]" in early and question.startswith("\r\nquestion: ")
    assert "error[" not in question + rest
    assert 'the proposer `echo` printed no diff, saying "I cannot tell"' in rest
    written = (tmp_path / "train.py").read_text()
    if not answer:
        assert (terminal.exitstatus, written) == (3, ASKS)
        return
    second = question.partition("\n  2. ")[2].partition("\n  3. ")[0]
    added = re.findall(r"(?m)^ +\+ (.*)\r", second)
    assert (terminal.exitstatus, "Wrote train.py." in rest) == (0, True)
    assert added and set(added) <= set(written.splitlines()) - set(ASKS.splitlines())
