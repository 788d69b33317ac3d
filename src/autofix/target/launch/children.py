"""Give the processes that a script starts the same sources, protection and watcher."""

from __future__ import annotations

import atexit
import functools
import gc
import os
import platform
import sys
import time
from typing import Any

from .. import FOLDER
from ..isolation import files, quiet
from ..system import failure, libraries
from ..system.scratch import Scratch
from .framework import load_torch
from .running import run_to_the_end
from .session import Session

STARTUP = os.path.join(FOLDER, "startup")


def include(session: Session) -> None:
    others = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([STARTUP, *others]))
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    os.environ["AUTOFIX_TRIAL"] = session.scratch.folder
    libraries.when_imported("multiprocessing.process", functools.partial(_follow, session))
    libraries.when_imported("torch.distributed", functools.partial(_notice_groups, session))
    libraries.when_imported("subprocess", functools.partial(_keep_environment, session))


def join(folder: str) -> None:
    """Called as a child interpreter starts. It is watched from when it imports torch, if ever."""
    spec = Scratch(folder).read("spec", "json")
    session = Session(spec, main=False)
    session.scratch.mark("helpers")
    files.prepare(spec["isolation"])
    session.guard()
    files.rejoin(spec)
    quiet.switch_off()
    include(session)

    def begin(torch: object) -> None:
        session.scratch.mark("distributed")
        session.scratch.write("python", platform.python_version())
        load_torch()
        session.begin()
        _trace_running_frames()
        gc.freeze()
        show = sys.excepthook

        def excepthook(kind: Any, error: BaseException, trace: Any) -> None:
            session.end(error)
            show(kind, error, trace)

        sys.excepthook = excepthook
        atexit.register(_let_collectives_finish, session)
        atexit.register(session.end, None)

    libraries.when_imported("torch", begin)
    libraries.when_imported("torch._dynamo", lambda module: gc.freeze())
    script = next(iter(getattr(sys, "argv", ())), "")
    if script not in ("", "-", "-c", "-m") and files.is_hidden_from_native_code(script):
        # The interpreter would read the file on disk, so the script is run from here instead.
        command = {"kind": "script", "target": os.path.abspath(script), "argv": list(sys.argv)}
        run_to_the_end(session, command)


def _let_collectives_finish(session: Session) -> None:
    """Gloo's thread frees its last tensors late, and aborts if the interpreter is gone by then."""
    if session.scratch.is_marked("process-group"):
        time.sleep(0.2)


def _trace_running_frames() -> None:
    """A trace function sees only new frames, and the script's began before it imported torch."""
    tracer: Any = sys.gettrace()
    frame = sys._getframe().f_back
    while tracer and frame:
        frame.f_trace = frame.f_trace or tracer(frame, "call", None)
        frame = frame.f_back


def _follow(session: Session, module: Any) -> None:
    """Wrap what each multiprocessing child runs, since it ends without exit handlers."""
    bootstrap = module.BaseProcess._bootstrap

    @functools.wraps(bootstrap)
    def _bootstrap(process: Any, *arguments: Any, **keywords: Any) -> Any:
        home = getattr(getattr(process, "_target", None), "__module__", None) or ""
        if home.startswith("torch.utils.data."):
            session.retire()
        else:
            session.scratch.mark("helpers")
            session.adopt()
            spawned = home == "torch.multiprocessing.spawn"
            if spawned:
                session.index = process._args[1]
            process.run = functools.partial(_run, session, process.run, spawned)
        return bootstrap(process, *arguments, **keywords)

    module.BaseProcess._bootstrap = _bootstrap


def _run(session: Session, run: Any, spawned: bool) -> None:
    try:
        run()
    except BaseException as error:
        # torch's wrapper turns the worker's exception into an exit status.
        cause = error.__context__ if spawned and isinstance(error, SystemExit) else None
        session.end(None if failure.is_success(error) else cause or error)
        raise
    session.end(None)


def _notice_groups(session: Session, distributed: Any) -> None:
    if not distributed.is_available():
        return
    initialise = distributed.init_process_group

    @functools.wraps(initialise)
    def init_process_group(*arguments: Any, **keywords: Any) -> Any:
        session.scratch.mark("distributed")
        session.scratch.mark("process-group")
        return initialise(*arguments, **keywords)

    distributed.init_process_group = init_process_group


def _keep_environment(session: Session, subprocess: Any) -> None:
    """A script that gives its child an environment of its own must not set the child loose."""
    start = subprocess.Popen.__init__
    ours = {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "0")}

    @functools.wraps(start)
    def __init__(process: Any, *arguments: Any, **keywords: Any) -> None:
        env = dict(os.environ if keywords.get("env") is None else keywords["env"])
        if len(arguments) < 11 and all(isinstance(name, str) for name in env):  # `env` is 11th.
            paths = filter(None, os.fsdecode(env.get("PYTHONPATH", "")).split(os.pathsep))
            path = os.pathsep.join(dict.fromkeys([STARTUP, *paths]))
            keywords["env"] = {
                **ours,
                **env,
                "PYTHONPATH": path,
                "AUTOFIX_TRIAL": session.scratch.folder,
            }
        start(process, *arguments, **keywords)

    subprocess.Popen.__init__ = __init__
