"""One run of the script, seen from the host."""

import base64
import contextlib
import json
import sys
import threading
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any

from autofix.errors import Cancelled, UsageError
from autofix.target.isolation.outside.inputs import Fingerprint
from autofix.target.launch.notebook import EXPECTS_ERROR
from autofix.target.system.scratch import remove_tree
from autofix.trials.launcher import Keeper, Launcher
from autofix.trials.outcome import Outcome, conclude, faulty_script
from autofix.trials.parks import Park, Parks

_POLL_SECONDS = 0.1
_MOST_EXCUSED_LINES = 24


@dataclass
class Habits:
    """What earlier trials showed about the script."""

    #: It names a CUDA device that is absent, so every call's arguments need translating.
    names_cuda: bool = False
    #: It holds a GPU or a rendezvous port, which a second trial would want too.
    runs_alone: bool = False
    #: Of the scripts that a launcher starts, the arguments of the first that met a fault.
    faulty_script: list[str] | None = None
    #: What the user's own set-up sent, which is all that an edited one may send.
    set_up_sends: list[str] = field(default_factory=list)
    #: What was held back, in order; what came of that; and the lines that failed because of it.
    held_back: dict[str, None] = field(default_factory=dict)
    held_back_notes: dict[str, None] = field(default_factory=dict)
    excused_lines: list[list[str]] = field(default_factory=list)
    #: The files that trials have looked at, as they were then; None if they are not all known.
    inputs: dict[str, Fingerprint] | None = field(default_factory=dict)


class Trial:
    """A run in progress. Made by `Runner.start`."""

    def __init__(
        self,
        launcher: Launcher,
        parks: Parks,
        request: dict[str, Any],
        habits: Habits,
        give_up: threading.Event,
    ) -> None:
        self._launcher, self._parks = launcher, parks
        self._request = request
        self._habits = habits
        self._give_up = give_up
        self._lock = threading.Lock()
        self._cancelled = False
        self._keeper: Keeper | None = None
        self._outcome: Future[Outcome] = Future()
        threading.Thread(target=self._run, daemon=True).start()

    def result(self) -> Outcome:
        """Wait for the end. Raises UsageError for bad input that only the interpreter can see."""
        while not self._give_up.is_set():
            if wait([self._outcome], _POLL_SECONDS).done:
                return self._outcome.result()
        raise Cancelled

    def cancel(self) -> None:
        """End the run if it is still going, and return once its processes and files are gone."""
        with self._lock:
            self._cancelled = True
            if self._keeper:
                self._keeper.hang_up()
            elif not self._outcome.done():
                self._outcome.set_result(self._conclude({"limit": "cancelled"}))
        self._outcome.exception()

    def _run(self) -> None:
        result: Outcome | Exception
        try:
            account = self._last_attempt()
            result = self._conclude(account)
            self._habits.faulty_script = self._habits.faulty_script or faulty_script(account)
            if result.device != "cpu" or "distributed" in account.get("marks", ()):
                self._habits.runs_alone = True
        except Exception as error:
            result = error
        with self._lock:
            if self._outcome.done():
                return
            if isinstance(result, Outcome):
                self._outcome.set_result(result)
            else:
                self._outcome.set_exception(result)

    def _last_attempt(self) -> dict[str, Any]:
        """Start again for as long as a run ends on something that the next can get past."""
        # The probe ends a run at an autograd error, even where a notebook's tag expects one.
        known_errors: list[str] = []
        while True:
            habits = self._habits
            known: dict[str, Any] = {
                "names_cuda": habits.names_cuda,
                "known_errors": known_errors,
                "set_up_sends": list(habits.set_up_sends),
                "excused_lines": list(habits.excused_lines),
            }
            account = self._attempt(known)
            habits.set_up_sends += account.get("sent", ())
            if account.get("limit") != "cancelled":
                is_known = habits.inputs is not None and account.get("inputs") is not None
                habits.inputs = account["inputs"] | habits.inputs if is_known else None
            habits.held_back.update(dict.fromkeys(account.get("held_back", ())))
            marks = account.get("marks", ())
            expected = [mark for mark in marks if mark.startswith(EXPECTS_ERROR)]
            to_excuse = [
                line
                for report in account.get("reports", ())
                for line in report.get("lines_to_excuse", ())
                if line not in known["excused_lines"]
            ]
            if "wants-cuda" in marks and not known["names_cuda"]:
                habits.names_cuda = True
            elif expected and faulty_script(account) is not None:
                known_errors += expected
            elif to_excuse and len(habits.excused_lines) < _MOST_EXCUSED_LINES:
                habits.excused_lines += to_excuse
            else:
                habits.held_back_notes.update(dict.fromkeys(account.get("held_back_notes", ())))
                return account

    def _attempt(self, known: dict[str, Any]) -> dict[str, Any]:
        """The keeper's account of one run: from the latest parked copy that serves, or cold."""
        parks, request = self._parks, {**self._request, **known}
        why_cold, doubted = parks.hazard, None
        for park in list(parks.latest_first):
            if park.seconds > request["begins_by"] or doubted is not None:
                continue
            account = self._ask(park.launch(), request | {"files": self._with_reverts(request)})
            if reason := account.get("refused") or _past_is_needed(account, park, request):
                why_cold = reason
            elif reason := _why_unfaithful(account):
                why_cold = reason
                parks.give_up(park, reason)
            elif _doubtful_ends(account) - parks.seen_cold:
                why_cold, doubted = "the resumed trial failed in a way that a fork may cause", park
            else:
                stdout = park.stdout + account.get("stdout", "")
                return account | {"stdout": stdout, "resumed_at": park.seconds}
        if why_cold and request["verbose"]:
            _echo(f"autofix: this trial starts cold, as {why_cold}\n")
        account = self._ask(self._launcher.launch(), request)
        if doubted is not None and not request["parks"] and account.get("limit") != "cancelled":
            parks.seen_cold |= _doubtful_ends(account)
            if not _doubtful_ends(account):
                parks.give_up(doubted, "a resumed trial failed where a cold one did not")
        return account

    def _with_reverts(self, request: dict[str, Any]) -> dict[str, str]:
        """A parked copy has the first run's sources, and is told of each that may differ."""
        files: dict[str, str] = request["files"]
        others = (path for path in self._parks.edited if str(path) not in files and path.is_file())
        return files | {str(path): base64.b64encode(path.read_bytes()).decode() for path in others}

    def _ask(self, keeper: Keeper | None, request: dict[str, Any]) -> dict[str, Any]:
        if keeper is None:
            return {"limit": "cancelled" if self._cancelled else "lost"}
        account: dict[str, Any] = {"limit": "lost"}
        try:
            with self._lock, contextlib.suppress(BrokenPipeError):
                if self._cancelled:
                    return {"limit": "cancelled"}
                self._keeper = keeper
                keeper.requests.write(json.dumps(request).encode() + b"\n")
                keeper.requests.flush()
            for line in keeper.replies:
                if not line.endswith(b"\n"):
                    break
                reply: dict[str, Any] = json.loads(line)
                if "output" not in reply:
                    account = reply
                    return account
                _echo(reply["output"])
            remove_tree(request["folder"])
            return account
        finally:
            with self._lock:
                self._keeper = None
                if request["parks"] and "hazard" in account and not account["is_resumed"]:
                    self._parks.take_over(keeper, account, request["files"])
                else:
                    keeper.close()

    def _conclude(self, account: dict[str, Any]) -> Outcome:
        for report in (account, *account.get("reports", ())):
            if "usage" in report:
                raise UsageError(report["usage"])
            if "bug" in report:
                raise RuntimeError(f"the probe failed:\n{report['bug']}")
        python, timeout = self._launcher.python, self._request["timeout"]
        return conclude(account, python, timeout, self._habits.faulty_script)


def _echo(text: str) -> None:
    with contextlib.suppress(OSError, ValueError):
        print(text, end="", file=sys.stderr, flush=True)


def _traces(account: dict[str, Any]) -> list[dict[str, Any]]:
    return [report["trace"] for report in account.get("reports", ()) if report.get("trace")]


def _past_is_needed(account: dict[str, Any], park: Park, request: dict[str, Any]) -> str:
    """Why this trial, having run, turns out to need an earlier start; "" if it does not."""
    for trace in _traces(account):
        if trace["fault"] and park.passes and request["watch"].get("repairs"):
            return "its repairs may have been needed earlier in the training"
        nodes = trace["fault"].get("nodes", ()) if trace["fault"] else ()
        is_older = any(node.get("operation") == -1 for node in nodes)
        if is_older and park.passes and trace["traced_to_the_end"]:
            return "its failing graph was begun earlier in the training"
        if trace["not_run"] and not trace["fault"] and park.had_helpers:
            return "the set-up's other processes may have run the changed lines"
    return ""


def _why_unfaithful(account: dict[str, Any]) -> str:
    """Why no trial can resume from that copy; "" if nothing shows that."""
    if account.get("unresumed"):
        return f"the parked copy could not be resumed ({account['unresumed'].splitlines()[-1]})"
    return {
        "lost": "the parked copy is gone",
        "stuck": "the resumed trial waited for threads that a fork does not have",
    }.get(account.get("limit", ""), "")


def _doubtful_ends(account: dict[str, Any]) -> set[str]:
    """How the run's processes ended, where a fork may have been the cause."""
    ends = {r["reason"] for r in account.get("reports", ()) if r.get("may_come_of_a_fork")}
    if account.get("code", 0) < 0:
        ends.add(f"signal {-account['code']}")
    return ends
