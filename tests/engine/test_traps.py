"""Programs and patches that tempt autofix to say or write something untrue."""

import itertools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib

import pytest
from engine.desk import FIXTURES

TRAPS = FIXTURES / "traps"
#: These wait for a budget to run out, a compiler, a large library or a gigabyte of memory.
SLOW = {"slow-accumulation", "compiled-penalty", "lightning-state", "flat-parameter"}
SLOW_PATCHES = ("late-rate.patch", "two-steps.patch", "scheduler-dropped.patch")


def listed():
    for file in sorted(TRAPS.glob("*.toml")):
        for group in tomllib.loads(file.read_text()).values():
            for trap in group:
                slow = trap["folder"] in SLOW or file.name != "traps.toml"
                slow |= trap["arguments"].endswith(SLOW_PATCHES)
                name = f"{trap['folder']}: {trap['about']}"
                yield pytest.param(trap, id=name, marks=pytest.mark.slow if slow else ())


@pytest.mark.parametrize("trap", list(listed()))
def test_the_trap_holds(desk, trap):
    desk.clear()
    shutil.copytree(TRAPS / trap["folder"], desk.folder, dirs_exist_ok=True)
    own, _, given = trap["arguments"].partition(" -- ")
    script, *flags = shlex.split(own)
    values = dict(itertools.pairwise(flags))
    settings = {"steps": int(values["--steps"])} if "--steps" in values else {}
    command = (script, *shlex.split(given))
    if "--check-patch" in values:
        settings["unchanged"] = "--unchanged" in flags
        report = desk.check(
            (desk.folder / values["--check-patch"]).read_bytes(), command, **settings
        )
    else:
        report = desk.fix(command, until_error="--until-error" in flags, **settings)
    written = report.status == "fixable" and "--apply" in flags
    assert ("fixed" if written else report.status) in trap["status"], report.summary
    assert bool(report.findings) == trap.get("findings", bool(report.findings))
    text = json.dumps(report.to_json())
    assert re.search(trap.get("says", ""), text)
    assert "never" not in trap or not re.search(trap["never"], text)
    if written and "then" in trap:
        env = {**os.environ, "PYTHON": sys.executable, "PYTHONPATH": str(TRAPS / "site-packages")}
        subprocess.run(trap["then"], shell=True, cwd=desk.folder, env=env, check=True)
