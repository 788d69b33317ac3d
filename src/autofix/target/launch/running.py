"""Run the command in this process, and end the process with it."""

from __future__ import annotations

import atexit
import sys
import threading
from typing import Any, NoReturn

from ..system import failure, stack_size
from . import entries
from .session import Session


def run_to_the_end(session: Session, command: dict[str, Any]) -> NoReturn:
    """Run the command and end the process, without the interpreter's slow teardown."""
    stack_size.run_deep(lambda: _run(session, command))
    # The script's threads and processes may still be training.
    threading._shutdown()  # type: ignore[attr-defined]
    session.end(None)
    atexit._run_exitfuncs()
    session.exit(0)


def _run(session: Session, command: dict[str, Any]) -> None:
    """Returns only if the command succeeds."""
    try:
        entries.run(command, session.spec, session.scratch)
    except failure.BadInput as error:
        session.refuse({"usage": str(error)})
    except BaseException as error:
        if not failure.is_success(error):
            session.end(error)
            if not isinstance(error, SystemExit):
                print(failure.own_traceback(error), end="", file=sys.stderr)
            code = error.code if isinstance(error, SystemExit) else 1
            session.exit(code if isinstance(code, int) and code % 256 else 1)
