"""Ill-behaved jobs, sent to the real service. All that they reach for is the test's own."""

import ast
import re
import socket
import sys
from pathlib import Path

import pytest
from service.helpers import TOKEN, is_gone, wait_until
from service.scripts import HEALTHY, PLANTED

# It works through child processes, whose writes autofix's own file protection does not redirect.
# test_sandbox.py tries the same walls with no such protection in the way.
SNOOP = """
import subprocess, sys
from wishes import COMMANDS

def works(command):
    return subprocess.call(["sh", "-c", command, sys.executable]) == 0

raise RuntimeError(f"WORKED {[name for name, command in COMMANDS.items() if works(command)]}")
"""
# Both stop by themselves far above the service's limits, should those ever fail.
FORKER = """
import os, time
for _ in range(2000):
    try:
        os.posix_spawnp("sleep", ["sleep", "600"], os.environ, setsid=True)
    except OSError:
        pass
time.sleep(600)
"""
EATER = """
import time
blocks = [b"x" * (50 << 20) for _ in range(80)]
time.sleep(600)
"""


def test_a_job_reaches_no_secret_server_or_folder_outside(cluster, postgres, gates, tmp_path):
    secret = tmp_path / "secret"
    secret.write_text(PLANTED)
    targets = [folder / "escaped" for folder in (tmp_path, gates.folder, Path(sys.prefix))]
    connect = "$0 -c \"import socket; socket.create_connection(('127.0.0.1', {}), 5)\"".format
    with socket.create_server(("127.0.0.1", 0)) as listener:
        commands = {
            "its own folder": "cat wishes.py",
            "its own environment": "grep -qa GLOO_SOCKET /proc/[0-9]*/environ",
            "python": "$0 -c 'import socket'",
            "the secret": f"cat {secret}",
            "the worker's environment": f"grep -qaE '{PLANTED}|{TOKEN}' /proc/[0-9]*/environ",
            "the data folder": f"ls {cluster.folder}",
            "the server": connect(listener.getsockname()[1]),
            "the API": connect(cluster.http.base_url.port),
            "the database": connect(re.search(r":(\d+)/", postgres.url)[1]),
            **{str(target): f"echo > {target}" for target in targets},
        }
        job = cluster.submit({"train.py": SNOOP, "wishes.py": f"COMMANDS = {commands!r}"})
        traceback = cluster.result(job)["report"]["run"]["traceback"]
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    worked = ast.literal_eval(traceback.rpartition("WORKED ")[2])
    assert worked == ["its own folder", "its own environment", "python"]
    assert not any(target.exists() for target in targets)


def test_endless_forking_and_allocating_leave_the_next_job_unharmed(cluster):
    forker, eater, following = (cluster.submit({"train.py": s}) for s in (FORKER, EATER, HEALTHY))
    seen = set()

    def both_ended():
        seen.update(process for worker in cluster.workers for process in worker.children())
        return all(cluster.job(job)["finished"] for job in (forker, eater))

    wait_until(both_ended)
    assert "limit of 400 processes" in cluster.result(forker)["error"]
    assert "memory limit of 1500 MiB" in cluster.result(eater)["error"]
    assert cluster.result(following)["status"] == "healthy"
    wait_until(lambda: all(map(is_gone, seen)))
