"""A real clone: its limits, and merging the patches of several commands."""

import difflib
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from autofix_service.github import clone as clone_module
from autofix_service.github.clone import Clone, GitError, Remote
from autofix_service.github.fixes import NoFix, combine, read_fix
from github.standin.world import APP_LOGIN, NUMBER, READ

TEXT = "".join(f"x{number} = {number}\n" for number in range(20))


@pytest.fixture
def clone(hub, tmp_path):
    hub.open_pull({}, {"a, b.py": TEXT})
    token = hub.issue_token(APP_LOGIN, READ)
    clone = Clone(tmp_path / "clone", Remote(hub.clone_url, lambda: token), hub.head)
    clone.fetch(NUMBER, "main", has_merge=False, is_fork=False)
    return clone


def fix(clone, text):
    lines = (TEXT.splitlines(keepends=True), text.splitlines(keepends=True))
    return read_fix(clone, "".join(difflib.unified_diff(*lines, "a/a, b.py", "b/a, b.py")).encode())


def test_an_edit_that_two_patches_share_is_made_once(clone):
    first = TEXT.replace("x2 = 2\n", "x2 = 2\nadded = 1\n")
    both = first.replace("x15 = 15", "x15 = 0")
    merged = combine(clone, [fix(clone, first), fix(clone, both)])
    assert merged == fix(clone, both) == read_fix(clone, clone.diff(merged.tree))
    assert merged.files == {"a, b.py": (TEXT.encode(), both.encode())}


def test_patches_that_disagree_make_no_fix(clone):
    with pytest.raises(NoFix, match="same lines"):
        combine(clone, [fix(clone, TEXT.replace("= 2\n", f"= {n}\n")) for n in (7, 8)])


def test_a_vast_tree_is_not_listed_to_its_end(hub, clone, monkeypatch):
    monkeypatch.setattr(clone_module, "LARGEST_OUTPUT", 100_000)
    tree = clone.tree
    for _ in range(12):
        listing = "".join(f"040000 tree {tree}\t{name}\n" for name in range(10))
        tree = clone._git("mktree", stdin=listing.encode()).decode().strip()
    with pytest.raises(GitError, match="too large"):
        clone.entries(tree)


def test_a_fetch_from_a_silent_host_ends_where_there_is_no_ps(tmp_path, monkeypatch):
    (tmp_path / "git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(clone_module, "TIMEOUT", 1)
    with ThreadPoolExecutor() as pool, socket.create_server(("127.0.0.1", 0)) as host:
        remote = Remote(f"http://127.0.0.1:{host.getsockname()[1]}/a.git", lambda: "token")
        fetch = pool.submit(
            Clone(tmp_path / "clone", remote, "0" * 40).fetch,
            NUMBER,
            "main",
            has_merge=False,
            is_fork=False,
        )
        assert isinstance(fetch.exception(timeout=180), GitError)
