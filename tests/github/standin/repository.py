"""A real bare repository, served by git's own HTTP backend."""

import os
import re
import subprocess
from pathlib import Path

ENV = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}


class Link(str):
    """As a file's content: a symbolic link to this target."""


def git(folder: Path, *arguments: str, stdin: bytes = b"") -> bytes:
    done = subprocess.run(
        ["git", *arguments], cwd=folder, input=stdin, env=ENV, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


class Repository:
    def __init__(self, folder: Path):
        self.folder = folder
        folder.mkdir(parents=True)
        self.git("init", "--quiet", "--bare", "--template=", "--initial-branch=main")
        self._commits = 0
        self._merges = {}

    def git(self, *arguments, stdin=b""):
        return git(self.folder, *arguments, stdin=stdin)

    def tip(self, ref):
        file = self.folder / ref
        return file.read_text().strip() if file.exists() else None

    def move(self, ref, commit):
        file = self.folder / ref
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(commit + "\n")

    def commit(self, ref, files, parent, message="Work"):
        """`files` maps a path to its content, or to None to delete it."""

        def data(content):
            raw = content if isinstance(content, bytes) else content.encode()
            return b"data %d\n%s\n" % (len(raw), raw)

        self._commits += 1
        script = f"commit {ref}\ncommitter Dev <dev@example.com> {self._commits} +0000\n".encode()
        script += data(message) + (f"from {parent}\n".encode() if parent else b"")
        for path, content in files.items():
            quoted = '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(path)) + '"'
            if content is None:
                script += f"D {quoted}\n".encode()
            else:
                mode = "120000" if isinstance(content, Link) else "100644"
                script += f"M {mode} inline {quoted}\n".encode() + data(content)
        self.git("fast-import", "--quiet", "--force", stdin=script)
        return self.tip(ref)

    def trial_merge(self, base, head, ref):
        """As GitHub makes one for each pull request; None if the two conflict."""
        if (base, head) not in self._merges:
            command = ["git", "merge-tree", "--write-tree", base, head]
            done = subprocess.run(command, cwd=self.folder, env=ENV, capture_output=True, text=True)
            self._merges[base, head] = None
            if done.returncode == 0:
                identity = ("-c", "user.name=GitHub", "-c", "user.email=noreply@example.com")
                parents = ("-p", base, "-p", head)
                made = self.git(*identity, "commit-tree", *parents, done.stdout.strip())
                self._merges[base, head] = made.decode().strip()
        if merge := self._merges[base, head]:
            self.move(ref, merge)
        return merge

    def read(self, commit, path):
        return self.git("cat-file", "blob", f"{commit}:{path}")

    def changes(self, base, head):
        """(status, path, hunks) for each file, from the merge base, as GitHub shows them."""
        span = ("--no-renames", f"{base}...{head}")
        names = os.fsdecode(self.git("diff", "--name-status", "-z", *span)).split("\0")[:-1]
        patches = re.split(
            r"(?m)^diff --git .*\n", self.git("diff", *span).decode(errors="replace")
        )
        statuses = {"A": "added", "M": "modified", "D": "removed"}
        return [
            (statuses[status], path, "".join(patch.partition("\n@@")[1:]).strip("\n"))
            for status, path, patch in zip(names[::2], names[1::2], patches[1:], strict=True)
        ]

    def serve(self, method, path, query, headers, body):
        """Answer one request of git's smart HTTP protocol."""
        env = ENV | {
            "GIT_PROJECT_ROOT": str(self.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "token",
            "REQUEST_METHOD": method,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": headers.get("Content-Encoding", ""),
            "GIT_PROTOCOL": headers.get("Git-Protocol", ""),
        }
        done = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True)
        head, _, content = done.stdout.partition(b"\r\n\r\n")
        fields = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return int(fields.pop("Status", "200")[:3]), fields, content
