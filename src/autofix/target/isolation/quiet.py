"""Switch off windows, and the one tracker that cannot be held back: a trial is not for show."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any

from ..system.libraries import when_imported

_ENVIRONMENT = {
    "WANDB_MODE": "disabled",
    "WANDB_ERROR_REPORTING": "false",
    "MPLBACKEND": "agg",
    "QT_QPA_PLATFORM": "offscreen",
    "SDL_VIDEODRIVER": "dummy",
    "SDL_AUDIODRIVER": "dummy",
    "PYTHONBREAKPOINT": "0",
}


def switch_off() -> None:
    """Set the libraries' own switches, and overrule a script that sets them back."""
    os.environ.update(_ENVIRONMENT)
    when_imported("wandb", _disable_runs)
    when_imported("matplotlib", _skipping({"use": None}))
    when_imported("matplotlib.pyplot", _skipping({"show": None, "pause": None}))
    when_imported("plotly.io", _skipping({"show": None}))
    when_imported("PIL.ImageShow", _skipping({"show": True}))
    when_imported("webbrowser", _skipping({"open": True}))
    windows = ("imshow", "namedWindow", "destroyWindow", "destroyAllWindows")
    when_imported("cv2", _skipping({**dict.fromkeys(windows), "waitKey": -1}))


def _disable_runs(wandb: Any) -> None:
    """Its uploads are made by a program of its own, which would retry them for ever."""
    init, log_in = wandb.init, wandb.login
    logins: list[Callable[[], object]] = []

    def fetch_artifact(artifact: Any, type: str | None = None, *_: Any, **__: Any) -> Any:
        """A disabled run has no artifacts, but the server can still be asked for one."""
        if not isinstance(artifact, str):
            return artifact
        while logins:
            logins.pop()()
        place = {name: value for name, value in home.items() if value}
        return wandb.Api(overrides=place).artifact(artifact, type=type)

    @functools.wraps(init)
    def init_disabled(*arguments: Any, **keywords: Any) -> Any:
        home.update({name: keywords.get(name) for name in ("entity", "project")})
        run = init(*arguments, **{**keywords, "mode": "disabled"})
        wandb.use_artifact = run.use_artifact = fetch_artifact
        return run

    def log_in_when_needed(*arguments: Any, **keywords: Any) -> bool:
        logins.append(functools.partial(log_in, *arguments, **keywords))
        return True

    home: dict[str, str | None] = {}
    wandb.init, wandb.login = init_disabled, log_in_when_needed


def _skipping(results: dict[str, object]) -> Callable[[Any], None]:
    """Have each named function do nothing but return its result."""

    def skip(function: Any, result: object) -> Any:
        return functools.wraps(function)(lambda *arguments, **keywords: result)

    def apply(module: Any) -> None:
        for name, result in results.items():
            if hasattr(module, name):
                setattr(module, name, skip(getattr(module, name), result))

    return apply
