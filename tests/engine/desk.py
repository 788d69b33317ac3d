"""One folder and one warm interpreter for many programs, so that torch is imported once."""

import os
import re
import shutil
import subprocess
import textwrap
import tomllib
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from autofix.options import Options
from autofix.outcomes.mending import mend
from autofix.review.reviewing import review
from autofix.source.project import Project
from autofix.trials import Runner
from autofix.trials.runs import Trials, Watch

FIXTURES = Path(__file__).parents[2] / "fixtures"
HEAD = "import torch\nfrom torch import nn\n"


@dataclass
class Case:
    folder: Path
    settings: dict

    @classmethod
    def all(cls, pattern):
        found = sorted(FIXTURES.glob(f"{pattern}/case.toml"))
        return [cls(each.parent, tomllib.loads(each.read_text())) for each in found]

    def __str__(self):
        return self.folder.name

    @property
    def command(self):
        return tuple(self.settings["run"])

    @property
    def options(self):
        return {"unsafe_fixes": "--unsafe-fixes" in self.settings.get("flags", ())}

    @property
    def notes(self):
        """The words of its `# autofix:` comment. The judge refuses keys that it does not know."""
        found = re.search(r"(?m)^# autofix: (.*)", (self.folder / "case.toml").read_text())
        return found[1].split(", ") if found else []

    @property
    def outcome(self):
        return next((each for each in self.notes if each in ("asked", "missed")), "right")

    def patches(self, kind):
        return sorted(self.folder.glob(f"{kind}-*.patch"))


class Desk:
    def __init__(self, folder, **variables):
        self.folder, self._needs, self._variables = folder, [], variables
        #: Those of the latest call.
        self.trials = None
        self._runner = None

    def close(self):
        if self._runner is not None:
            self._runner.__exit__()
            self._runner = None

    def clear(self):
        for each in self.folder.iterdir():
            shutil.rmtree(each) if each.is_dir() else each.unlink()

    def lay(self, source, **others):
        """Make `source` the text of train.py, and each keyword that of a module."""
        self.clear()
        for name, text in {"train": source, **others}.items():
            content = text if isinstance(text, bytes) else textwrap.dedent(text).encode()
            (self.folder / f"{name}.py").write_bytes(content)
        return self

    def lay_case(self, case, patch=None):
        # A warm interpreter holds the libraries that its first script began with.
        needs = case.needs if hasattr(case, "needs") else case.settings.get("needs", [])
        if needs and needs != self._needs:
            self.close()
            self._needs = needs
        self.clear()
        shutil.copytree(case.folder / "project", self.folder, dirs_exist_ok=True)
        if patch:
            text = patch if isinstance(patch, bytes) else patch.read_bytes()
            apply = ["git", "apply", "--whitespace=nowarn"]
            subprocess.run(apply, input=text, cwd=self.folder, check=True)
        return self

    def text(self, name="train"):
        return (self.folder / f"{name}.py").read_bytes().decode()

    def fix(self, command=("train.py",), write=True, **settings):
        """Mend the program, and write the patch if there is one."""
        options = Options(**settings)
        project = Project(self.folder, options.exclude)
        mending = mend(command, project, self._trials(command, options), options)
        report, patched = mending.take(options.choose)
        if patched and write:
            patched.write()
        return report

    def check(self, patch, command=("train.py",), **settings):
        options = Options(**settings)
        before, after = Project(self.folder).with_patch(patch)
        return review(command, before, after, self._trials(command, options), options)

    def watch(self, watch=None):
        return self._trials(("train.py",), Options()).run(Project(self.folder), watch or Watch())

    def cold(self, runs, command, **settings):
        """The same runs again, each from the start of the script."""
        trials = self._trials(command, Options(**settings))
        return [trials.run(run.project, run.watch) for run in runs]

    def _trials(self, command, options):
        if self._runner is None:
            libraries = [str(FIXTURES / "traps" / "site-packages"), os.environ.get("PYTHONPATH")]
            path = os.pathsep.join(filter(None, libraries))
            with mock.patch.dict(os.environ, PYTHONPATH=path, **self._variables):
                self._runner = Runner(command, self.folder, Options())
        self.trials = Trials(self._runner.for_command(command), options, lambda _: None)
        return self.trials


def changed_lines(report):
    lines = report.diff.splitlines()
    return [each for each in lines if each[:1] in "+-" and each[:3] not in ("+++", "---")]


def rules(report):
    return [finding.rule for finding in report.findings]
