"""A private, bare clone of a pull request. The code that is run never sees it."""

import base64
import io
import os
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from git import Git, GitCommandError

from autofix_service.settings import describe_size

TIMEOUT = 600
LARGEST_OUTPUT = 128 * 2**20
#: What a fork's commit may add to the base branch, as git packs it.
LARGEST_FORK = 256 * 2**20
# With these, a file on disk holds exactly the bytes of its blob, whatever .gitattributes says.
_NO_CONVERSION = "* -text -eol -filter -ident -working-tree-encoding !diff\n"
_SETTINGS = (
    ("core.hooksPath", os.devnull),
    ("core.fsmonitor", "false"),
    ("credential.helper", ""),
    ("fetch.unpackLimit", "1"),  # one file for each fetch, whose size can be capped
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
    ("submodule.recurse", "false"),
)


class GitError(Exception):
    """git failed. The message is what it said."""


class TooMuchToFetch(GitError):
    """Trying again would not help."""


@dataclass(frozen=True)
class Entry:
    mode: str
    blob: str
    size: int

    @property
    def is_regular(self) -> bool:
        return self.mode in ("100644", "100755")


@dataclass(frozen=True)
class Remote:
    url: str
    token: Callable[[], str]


class _Output(io.BytesIO):
    """A tiny pack can hold a vast tree, which must not be listed to its end."""

    def write(self, data: Any) -> int:
        if self.tell() > LARGEST_OUTPUT:
            raise GitError("The repository is too large.")
        return super().write(data)


def git(
    folder: Path,
    *arguments: str,
    remote: Remote | None = None,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    largest_file: int | None = None,
) -> bytes:
    """Run git. The token travels in its environment, never in an argument or a file."""
    settings = list(_SETTINGS)
    if remote:
        secret = base64.b64encode(f"x-access-token:{remote.token()}".encode()).decode()
        header = f"http.{remote.url}.extraHeader"
        # The empty value drops a header left by actions/checkout: GitHub refuses two.
        settings += [(header, ""), (header, f"Authorization: Basic {secret}")]
        # Without `ps`, GitPython's timeout kills git but waits for the helper that does the HTTP.
        settings += [("http.lowSpeedLimit", "1"), ("http.lowSpeedTime", str(TIMEOUT))]
    environment = {"GIT_TERMINAL_PROMPT": "0", "GIT_CONFIG_COUNT": str(len(settings))}
    for index, (key, value) in enumerate(settings):
        environment |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    program = ["git"]
    if largest_file is not None:  # git has no such limit of its own
        limits = f"ulimit -c 0 && ulimit -f {largest_file // 512}"
        program = ["/bin/sh", "-c", f'{limits} && exec git "$@"', "git"]
    output = _Output()
    with tempfile.TemporaryFile() as stream:
        stream.write(stdin)
        stream.seek(0)
        try:
            answer: bytes = Git(folder).execute(
                [*program, *arguments],
                istream=stream,
                stdout_as_string=False,
                strip_newline_in_stdout=False,
                output_stream=None if remote else output,
                kill_after_timeout=TIMEOUT if remote else None,
                env={**environment, **(env or {})},
            )
        except GitCommandError as error:
            said = error.stderr.strip().removeprefix("stderr: '").removesuffix("'").strip()
            raise GitError(said or f"git {arguments[0]} failed") from None
    return answer if remote else output.getvalue()


class Clone:
    def __init__(self, folder: Path, remote: Remote, head: str) -> None:
        self.remote = remote
        self.head = head
        #: The commit that is run: the head merged into `base`, or with no such merge the head.
        self.merged = head
        self.base: str | None = None
        self._folder = folder
        (folder / "info").mkdir(parents=True)
        (folder / "info" / "attributes").write_text(_NO_CONVERSION)
        git(folder, "init", "--quiet", "--bare", "--template=")

    def fetch(self, number: int, base_branch: str, *, has_merge: bool, is_fork: bool) -> None:
        """GitHub keeps a trial merge, which counts only if it is this head's."""
        limit = LARGEST_FORK if is_fork else None
        self._fetch(f"+refs/heads/{base_branch}:refs/base", None)
        self._fetch(f"+refs/pull/{number}/head:refs/head", limit)
        if self._line("rev-parse", "refs/head") != self.head:
            # GitHub moves a pull request's ref a moment after it announces the push.
            self._fetch(f"+{self.head}:refs/head", limit)
        if has_merge:
            self._fetch(f"+refs/pull/{number}/merge:refs/merge", limit, depth=2)
            merge, base, *others = self._line("rev-parse", "refs/merge", "refs/merge^@").split()
            if others == [self.head]:
                self.merged, self.base = merge, base

    @cached_property
    def files(self) -> dict[str, Entry]:
        """Those that are run."""
        return self.entries(self.merged)

    @cached_property
    def head_files(self) -> dict[str, Entry]:
        return self.files if self.merged == self.head else self.entries(self.head)

    @property
    def tree(self) -> str:
        return self._line("rev-parse", f"{self.head}^{{tree}}")

    @property
    def message(self) -> str:
        return self._line("log", "-1", "--no-show-signature", "--format=%B", self.head)

    def entries(self, tree: str, *paths: str) -> dict[str, Entry]:
        entries = {}
        for record in self._git("ls-tree", "-rtlz", tree, "--", *paths).split(b"\0")[:-1]:
            details, _, path = record.partition(b"\t")
            mode, kind, blob, size = details.decode().split()
            if kind != "tree":
                entries[os.fsdecode(path)] = Entry(mode, blob, int(size) if kind == "blob" else 0)
        return entries

    def read(self, entry: Entry) -> bytes:
        return self._git("cat-file", "blob", entry.blob)

    def read_base(self, path: str) -> bytes | None:
        entry = self.entries("refs/base", path).get(path)
        return self.read(entry) if entry and entry.is_regular else None

    def export(self, commit: str, folder: Path) -> None:
        """Write a commit's files, and no .git, into a new folder."""
        folder.mkdir()
        self._git("read-tree", commit)
        self._git(f"--work-tree={folder}", "checkout-index", "--all")

    def patched(self, patch: bytes) -> str:
        """The tree that the patch makes of the files that are run."""
        self._git("read-tree", self.merged)
        exactly = ("--whitespace=nowarn", "--no-ignore-whitespace")
        self._git("apply", "--cached", *exactly, "-", stdin=patch)
        return self._line("write-tree")

    def with_files(self, commit: str, contents: Mapping[str, bytes]) -> str:
        """A commit's tree, with new contents for some of its files."""
        self._git("read-tree", commit)
        entries = self.entries(commit, *contents)
        for path, content in contents.items():
            blob = self._git("hash-object", "-w", "--stdin", stdin=content).decode().strip()
            self._git("update-index", "--cacheinfo", f"{entries[path].mode},{blob},{path}")
        return self._line("write-tree")

    def merge(self, ours: bytes, original: bytes, theirs: bytes) -> bytes:
        """Both sets of edits to one file. Raises GitError if they conflict."""
        names = {"merge-ours": ours, "merge-original": original, "merge-theirs": theirs}
        for name, content in names.items():
            (self._folder / name).write_bytes(content)
        return self._git("merge-file", "--stdout", *names)

    def diff(self, tree: str) -> bytes:
        return self._git("diff-tree", "--patch", "--text", self.merged, tree)

    def change_to_the_base(self) -> bytes:
        """What the merge does to the base, as a patch. It only names a binary file."""
        assert self.base is not None, "there is a merge"
        return self._git("diff-tree", "--patch", self.base, self.merged)

    def commit(self, tree: str, message: str, name: str, email: str) -> str:
        identity = {
            f"GIT_{role}_{field}": value
            for role in ("AUTHOR", "COMMITTER")
            for field, value in (("NAME", name), ("EMAIL", email))
        }
        arguments = ("commit-tree", "--no-gpg-sign", "-p", self.head, "-m", message, tree)
        return self._git(*arguments, env=identity).decode().strip()

    def push(self, commit: str, branch: str, token: str) -> None:
        """Move the branch from the head to `commit`, a child of the head."""
        remote, ref = Remote(self.remote.url, lambda: token), f"refs/heads/{branch}"
        # Despite its name, a lease on the commit's own parent can only fast-forward. It also
        # refuses what a plain push allows: reviving a branch that was deleted or rewound.
        lease = f"--force-with-lease={ref}:{self.head}"
        try:
            self._git("push", "--quiet", lease, "--", remote.url, f"{commit}:{ref}", remote=remote)
        except GitError:
            # Only the answer may have been lost.
            listed = self._git("ls-remote", "--", remote.url, ref, remote=self.remote)
            if f"{commit}\t{ref}".encode() not in listed.splitlines():
                raise

    def _fetch(self, refspec: str, limit: int | None, depth: int = 1) -> None:
        arguments = ("--quiet", f"--depth={depth}", "--no-tags", "--", self.remote.url, refspec)
        try:
            self._git("fetch", *arguments, remote=self.remote, largest_file=limit)
        except GitError:
            unfinished = self._folder.glob("objects/pack/tmp_pack_*")
            if limit is not None and any(pack.stat().st_size >= limit for pack in unfinished):
                added = describe_size(limit)
                raise TooMuchToFetch(f"The fork adds more than {added} to the base.") from None
            raise

    def _git(
        self,
        *arguments: str,
        remote: Remote | None = None,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        largest_file: int | None = None,
    ) -> bytes:
        place = {"GIT_DIR": str(self._folder), "GIT_INDEX_FILE": str(self._folder / "index")}
        place["GIT_LITERAL_PATHSPECS"] = "1"
        return git(
            self._folder,
            *arguments,
            remote=remote,
            stdin=stdin,
            env={**place, **(env or {})},
            largest_file=largest_file,
        )

    def _line(self, *arguments: str) -> str:
        return self._git(*arguments).decode(errors="replace").strip()
