"""Run autofix on an Actions runner, where the team's data and packages are."""

import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

import autofix
from autofix_service.github.clone import Clone, GitError, git
from autofix_service.github.engine import Command, Engine

# The runner's own tokens, and the files through which a step changes the steps after it.
_PRIVATE_NAME = re.compile(
    r"GH_\w*TOKEN|GITHUB_(\w*TOKEN|ENV|PATH|OUTPUT|STATE|STEP_SUMMARY)|ACTIONS_\w+|INPUT_.*"
    r"|AUTOFIX_(GITHUB_\w+|API_TOKENS|DATABASE_URL)"
)
_TOKEN = re.compile(r"\b(gh[pousr]_|github_pat_)[\w.-]{20}")


def scrub_environment(token: str) -> None:
    """The training script inherits this process's environment."""
    for name, value in list(os.environ.items()):
        if _PRIVATE_NAME.fullmatch(name) or token in value or _TOKEN.search(value):
            del os.environ[name]


@dataclass(frozen=True)
class Workspace:
    folder: Path | None
    python: str | None
    warn: Callable[[str], None]

    @contextmanager
    def __call__(
        self, clone: Clone, commit: str, require_head: Callable[[], None]
    ) -> Iterator[Engine]:
        with self._files(clone, commit) as folder:

            def engine(
                command: Command, options: autofix.Options, patch: bytes | None = None
            ) -> autofix.Report:
                require_head()
                # action.yml installs autofix apart from the project, and without torch.
                python = self.python or options.python or (None if find_spec("torch") else "python")
                # The runner obeys workflow commands in the log, so the script's output stays out.
                options = replace(options, python=python, verbose=False)
                if patch is None:
                    return autofix.fix(command, cwd=folder, options=options)
                return autofix.check_patch(command, patch, cwd=folder, options=options)

            yield engine

    @contextmanager
    def _files(self, clone: Clone, commit: str) -> Iterator[Path]:
        """The job's own checkout if possible, as downloads and editable installs point into it."""
        if self.folder and (original := self._switch(self.folder, clone, commit)):
            try:
                yield self.folder
            finally:
                try:
                    git(self.folder, "checkout", "--quiet", original, "--")
                except GitError as error:
                    self.warn(f"The workspace is left at {commit}: {error}")
            return
        with tempfile.TemporaryDirectory(prefix="autofix-commit-") as scratch:
            clone.export(commit, Path(scratch, "project"))
            yield Path(scratch, "project")

    def _switch(self, folder: Path, clone: Clone, commit: str) -> str | None:
        """Check out a commit, and return what to go back to. None if that could lose anything."""
        if not (folder / ".git").exists():
            return None

        def ask(*arguments: str) -> str:
            return os.fsdecode(git(folder, *arguments)).strip()

        try:
            if "extraheader" in ask("config", "--local", "--includes", "--name-only", "--list"):
                self.warn(
                    "The training script can read a token in the checkout's git settings. "
                    "Give actions/checkout `persist-credentials: false`."
                )
            if ask("status", "--porcelain", "--untracked-files=no"):
                raise GitError("tracked files have been changed")
            original = ask("branch", "--show-current") or ask("rev-parse", "HEAD")
            depth = ["--depth=1"] if ask("rev-parse", "--is-shallow-repository") == "true" else []
            source = (clone.remote.url, commit)
            git(folder, "fetch", "--quiet", "--no-tags", *depth, "--", *source, remote=clone.remote)
            switch = ("checkout", "--quiet", "--no-overwrite-ignore", "--detach", commit)
            git(folder, *switch, remote=clone.remote)
        except GitError as error:
            self.warn(f"Running in a fresh copy, not in the workspace: {error}")
            return None
        return original
