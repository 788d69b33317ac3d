"""Whose code a file is."""

from __future__ import annotations

import functools
import os
import sysconfig

from .. import FOLDER

_STDLIB = (sysconfig.get_path("stdlib") + os.sep, os.path.dirname(os.__file__) + os.sep)


def is_installed(filename: str) -> bool:
    return "site-packages" in filename or "dist-packages" in filename


def is_standard(filename: str) -> bool:
    """Python's own code, or this package's."""
    if filename.startswith(("<", FOLDER)):
        return True
    return filename.startswith(_STDLIB) and not is_installed(filename)


@functools.cache
def is_project_file(filename: str) -> bool:
    return not is_standard(filename) and not is_installed(filename)
