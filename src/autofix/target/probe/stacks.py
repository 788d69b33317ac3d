"""Where in the user's code something happened, as small numbers."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterable
from itertools import compress, islice
from types import CodeType, FrameType, TracebackType
from typing import Any

import torch

from ..system import code_map
from ..system.origins import is_standard

_TORCH = os.path.dirname(torch.__file__) + os.sep


def is_user_file(filename: str) -> bool:
    return not is_standard(filename) and not filename.startswith(_TORCH)


class Stacks:
    """Interns call stacks. It keeps code objects alive, but never frames, which hold tensors."""

    def __init__(self) -> None:
        self._codes: dict[int, CodeType] = {}
        self._user: dict[int, bool] = {}
        self._by_instruction: dict[tuple[int, ...], int] = {}
        self._frame_of: dict[tuple[int, int], int] = {}
        self._frames: dict[tuple[Any, ...], int] = {}
        self._stacks: dict[tuple[int, ...], int] = {}
        self._lock = threading.Lock()
        self._lines: list[tuple[tuple[str, int], ...]] = []

    def current(self) -> int:
        frame: FrameType | None = sys._getframe(1)
        user = self._user
        key: list[int] = []
        while frame is not None:
            code = id(frame.f_code)
            wanted = user.get(code)
            if wanted or (wanted is None and self._learn(frame.f_code)):
                key += (code, frame.f_lasti)
            frame = frame.f_back
        known = self._by_instruction.get(tuple(key))
        if known is None:
            known = self._by_instruction[tuple(key)] = self.at(sys._getframe(1))
        return known

    def at(self, frame: FrameType | None) -> int:
        """The stack that leads to a live frame, and ends with it."""
        return self._intern((f.f_code, f.f_lasti, f.f_lineno) for f in self._up_to(frame))

    def user_frames(self) -> list[FrameType]:
        """The live frames of `current()`, outermost first."""
        return self._up_to(sys._getframe(1))

    def _up_to(self, frame: FrameType | None) -> list[FrameType]:
        frames = []
        while frame is not None:
            if self._learn(frame.f_code):
                frames.append(frame)
            frame = frame.f_back
        frames.reverse()
        return list(compress(frames, code_map.shown([frame.f_code for frame in frames])))

    def of_traceback(self, traceback: TracebackType | None, below: int | None = None) -> int:
        """The stack at which an exception was raised, continuing the stack `below`."""
        entries = []
        while traceback is not None:
            if self._learn(traceback.tb_frame.f_code):
                entries.append((traceback.tb_frame.f_code, traceback.tb_lasti, traceback.tb_lineno))
            traceback = traceback.tb_next
        entries = list(compress(entries, code_map.shown([code for code, _, _ in entries])))
        return self._intern(entries, () if below is None else list(self._stacks)[below])

    def lines(self, stack: int) -> tuple[tuple[str, int], ...]:
        return self._lines[stack]

    def end_column(self, stack: int) -> int | None:
        """Where the innermost expression ends, which tells apart the calls on one line."""
        frames = list(self._stacks)[stack]
        column: int | None = list(self._frames)[frames[-1]][-1] if frames else None
        return column

    def has(self, unit: str, line: int) -> bool:
        return any(frame[0] == unit and frame[2] == line for frame in self._frames)

    def move(self, moves_in: Callable[[str], code_map.Moves | None]) -> None:
        """Put the frames so far where they stand in the edited files."""
        frames = []
        for unit, function, *span in self._frames:
            moves = moves_in(unit)
            frames.append((unit, function, *(moves.of(tuple(span)) if moves else span)))
        assert len(set(frames)) == len(frames), "an edit has put two calls in one place"
        self._frames = {frame: index for index, frame in enumerate(frames)}
        self._lines = [tuple((frames[i][0], frames[i][2]) for i in stack) for stack in self._stacks]

    def export(self) -> dict[str, Any]:
        return {"frames": list(self._frames), "stacks": list(self._stacks)}

    def _learn(self, code: CodeType) -> bool:
        if id(code) not in self._user:
            self._codes[id(code)] = code
            self._user[id(code)] = is_user_file(code.co_filename)
        return self._user[id(code)]

    def _intern(
        self, entries: Iterable[tuple[CodeType, int, int]], below: tuple[int, ...] = ()
    ) -> int:
        with self._lock:
            stack = below + tuple(self._frame(*entry) for entry in entries)
            if stack not in self._stacks:
                self._stacks[stack] = len(self._stacks)
                frames = list(self._frames)
                self._lines.append(tuple((frames[i][0], frames[i][2]) for i in stack))
        return self._stacks[stack]

    def _frame(self, code: CodeType, instruction: int, line: int) -> int:
        # By position, not instruction: the interpreter calls from another one once code is hot.
        if (id(code), instruction) not in self._frame_of:
            span: tuple[int | None, ...] = (line, None, None, None)
            if sys.version_info >= (3, 11):
                position = next(islice(code.co_positions(), instruction // 2, None), None)
                if position and None not in position:
                    span = position
            frame = (os.path.realpath(code.co_filename), code.co_name, *code_map.moved(code, span))
            self._frame_of[id(code), instruction] = self._frames.setdefault(
                frame, len(self._frames)
            )
        return self._frame_of[id(code), instruction]
