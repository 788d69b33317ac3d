"""Find, fix and verify PyTorch autograd faults. The names in `__all__` are the public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from autofix.api import check_patch, fix
    from autofix.config import Config, parse_config
    from autofix.errors import Cancelled, UsageError
    from autofix.model.report import Choice, Finding, Location, Report
    from autofix.model.secrets import mask_secrets
    from autofix.options import Options
    from autofix.report.formats import render
    from autofix.trials.warm import WarmRuns

__all__ = [
    "Cancelled",
    "Choice",
    "Config",
    "Finding",
    "Location",
    "Options",
    "Report",
    "UsageError",
    "WarmRuns",
    "check_patch",
    "fix",
    "mask_secrets",
    "parse_config",
    "render",
]

# Loaded on first use, so that `autofix --help` pays for none of them.
_HOMES = {
    "Cancelled": "errors",
    "Choice": "model.report",
    "Config": "config",
    "Finding": "model.report",
    "Location": "model.report",
    "Options": "options",
    "Report": "model.report",
    "UsageError": "errors",
    "WarmRuns": "trials.warm",
    "check_patch": "api",
    "fix": "api",
    "load_ipython_extension": "ipython.magic",  # What `%load_ext autofix` calls.
    "mask_secrets": "model.secrets",
    "parse_config": "config",
    "render": "report.formats",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'autofix' has no attribute {name!r}")
    return getattr(import_module(f"autofix.{_HOMES[name]}"), name)
