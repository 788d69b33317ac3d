"""Programs to put in pull requests, and ways to run the bot on them."""

import hashlib
import hmac
import json
import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

from autofix_service.github.app import installed_bot
from autofix_service.github.events import parse_event
from autofix_service.github.settings import read_settings
from github.standin.repository import git
from github.standin.world import APP_ID
from markdown_it import MarkdownIt

import autofix

ROOT = Path(__file__).parents[2]
SECRET = "a webhook secret"
#: Each event makes and removes a clone, which is quicker in memory.
SCRATCH = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None


# Small, and with no optimizer, whose first use doubles the time that torch takes to load.
BROKEN = """\
import torch

weight = torch.ones(2, requires_grad=True)
skip = torch.ones(2)


def block():
    out = torch.sigmoid(weight)
    out += skip
    return out


for step in range(3):
    weight.grad = None
    loss = block().sum()
    loss.backward()
    with torch.no_grad():
        weight -= 0.1 * weight.grad
"""
HEALTHY = BROKEN.replace("out += skip", "out = out + skip")
CAUSE_LINE = BROKEN.splitlines().index("    out += skip") + 1
ALSO_BROKEN = BROKEN.replace("sigmoid", "tanh")
CRASHING = "def train(loss):\n    loss.backward()\n\n\nopen('data.csv')\n"


def configured(*commands):
    return {"pyproject.toml": f"[tool.autofix]\ncommands = {json.dumps(commands)}\n"}


def break_training(hub, **details):
    """Open a pull request whose one changed line is the fault."""
    return hub.open_pull({"train.py": HEALTHY}, {"train.py": BROKEN}, **details)


def app_environment(hub, private_key):
    return {
        "AUTOFIX_GITHUB_APP_ID": APP_ID,
        "AUTOFIX_GITHUB_PRIVATE_KEY": private_key,
        "AUTOFIX_GITHUB_WEBHOOK_SECRET": SECRET,
        "AUTOFIX_GITHUB_API_URL": hub.api_url,
    }


def signed(event, body=None):
    """The arguments of the POST that delivers `event`."""
    body = json.dumps(event.payload).encode() if body is None else body
    headers = {
        "X-GitHub-Event": event.name,
        "X-GitHub-Delivery": event.delivery,
        "X-Hub-Signature-256": "sha256="
        + hmac.new(SECRET.encode(), body, hashlib.sha256).hexdigest(),
    }
    return {"url": "/github/webhook", "content": body, "headers": headers}


def patched(files, patch):
    """What `git apply` makes of `files`."""
    with tempfile.TemporaryDirectory() as folder:
        for path, content in files.items():
            Path(folder, path).write_text(content)
        git(Path(folder), "apply", "-", stdin=patch)
        return {path: Path(folder, path).read_bytes() for path in files}


def fences(markdown, language):
    tokens = MarkdownIt().parse(markdown)
    return [token.content for token in tokens if token.type == "fence" and token.info == language]


def patch_in(comment):
    return fences(comment, "diff")[0].encode()


_reports = {}


def real_report(folder, command, options, patch):
    """The real engine's report, made once for each project, whatever its README says."""
    paths = sorted(path for path in folder.rglob("*") if path.is_file() and path.name != "README")
    files = tuple((path.relative_to(folder), path.read_bytes()) for path in paths)
    key = (command, files, options, patch)
    if key not in _reports:
        if patch is None:
            _reports[key] = autofix.fix(command, cwd=folder, options=options)
        else:
            _reports[key] = autofix.check_patch(command, patch, cwd=folder, options=options)
    return _reports[key]


class App:
    """The App's bot in this process, with no queue or sandbox, and with waits only noted."""

    def __init__(self, hub, private_key):
        self.environment = app_environment(hub, private_key)
        self.waits = []
        #: (request, commit) for each check run that was put in progress.
        self.started = []
        #: (command, patch) for each call of the engine, but for those that compare with the base.
        self.runs = []
        self.comparing_runs = []
        self.engine = real_report
        #: Called with each report before the bot sees it, as the code under test could be.
        self.tamper = lambda report: report

    def handle(self, event):
        request = parse_event(event.name, event.payload, event.delivery)
        if request is None:
            return None
        with tempfile.TemporaryDirectory(dir=SCRATCH) as scratch, self.bot(request) as bot:
            return bot.handle(request, Path(scratch))

    def bot(self, request):
        settings = read_settings(self.environment)
        return installed_bot(settings, request, self._runner, self.waits.append, self._keep)

    def _keep(self, request, head):
        self.started.append((request, head))

    @contextmanager
    def _runner(self, clone, commit, require_head):
        with tempfile.TemporaryDirectory(dir=SCRATCH) as scratch:
            folder = Path(scratch, "project")
            clone.export(commit, folder)

            def engine(command, options, patch=None):
                if commit != clone.merged or options.unchanged:
                    self.comparing_runs.append((command, patch))
                    return real_report(folder, command, options, patch)
                self.runs.append((command, patch))
                return self.tamper(self.engine(folder, command, options, patch))

            yield engine
