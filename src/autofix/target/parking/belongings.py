"""Give a fork its own of what it would share: offsets in files, shared memory, pipes."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import mmap
import os
import select
import shutil
import socket
import stat
import sys
import termios
from collections.abc import Callable
from typing import NamedTuple

from ..isolation.files.view import real
from ..isolation.outside.sockets import links
from ..system import linux, processes
from .comparing import CannotResume

_DELETED = " (deleted)"
_MOST_BYTES_TO_COPY = 1 << 30
#: A server's goodbye in TLS is shorter than this. More that is unread is a download under way.
_LONGEST_GOODBYE = 64
_REOPENING = os.O_ACCMODE | os.O_APPEND | os.O_NONBLOCK | os.O_PATH
_AT_THIS_ADDRESS = 0x10

#: A file's device and inode.
Identity = tuple[int, int]


def identity(fd: int) -> Identity:
    status = real.fstat(fd)
    return status.st_dev, status.st_ino


class _File(NamedTuple):
    fd: int
    #: "" if it has no name any more.
    path: str
    flags: int
    offset: int


class _Mapping(NamedTuple):
    """Memory whose changes other processes see."""

    address: int
    size: int
    offset: int
    inode: int
    path: str


class Belongings:
    """What this process holds now. Raises CannotResume if a fork could not have its own."""

    def __init__(self, streams: dict[Identity, int], ignored: set[int]) -> None:
        """`streams` tells the trial's standard output and error, which may have been duplicated."""
        self._files: list[_File] = []
        self._streams: dict[int, int] = {}
        self._connections: list[int] = []
        self._pipes: list[int] = []
        for fd, target in processes.open_files(os.getpid()).items():
            if fd not in ignored:
                with contextlib.suppress(OSError):  # One was the listing's own.
                    self._note(fd, target, streams)
        self._require_own_pipes()
        self._identities = _identities()
        self._mappings = _shared_mappings()
        copied = [real.fstat(file.fd).st_size for file in self._nameless_files()]
        copied += [mapping.size for mapping in self._mappings if not mapping.path]
        if sum(copied) > _MOST_BYTES_TO_COPY:
            raise CannotResume("the script holds too much shared memory to copy")

    def _note(self, fd: int, target: str, streams: dict[Identity, int]) -> None:
        mode = real.fstat(fd).st_mode
        if identity(fd) in streams:
            self._streams[fd] = streams[identity(fd)]
        elif target.startswith("anon_inode:"):
            return
        elif stat.S_ISREG(mode) or stat.S_ISDIR(mode):
            flags = fcntl.fcntl(fd, fcntl.F_GETFL) & _REOPENING
            offset = 0 if flags & os.O_PATH else os.lseek(fd, 0, os.SEEK_CUR)
            self._files.append(_File(fd, _name(target), flags, offset))
        elif stat.S_ISSOCK(mode):
            if not _is_idle_http(fd):
                raise CannotResume("the script has a connection open")
            self._connections.append(fd)
        elif stat.S_ISFIFO(mode):
            self._pipes.append(fd)

    def _require_own_pipes(self) -> None:
        """A pool that has ended leaves pipes that lead back here, or nowhere."""
        ends = {(identity(fd), _is_for_writing(fd)) for fd in self._pipes}
        for fd in self._pipes:
            leads_back = (identity(fd), not _is_for_writing(fd)) in ends
            is_named = not os.readlink(f"/proc/self/fd/{fd}").startswith("pipe:")
            if is_named or not (leads_back or _is_hung_up(fd)):
                raise CannotResume("the script has a pipe open")

    def _renew_pipes(self) -> None:
        new: dict[Identity, tuple[int, int]] = {}
        for fd, was in [(fd, identity(fd)) for fd in self._pipes]:
            if was not in new:
                new[was] = os.pipe()
            reading, writing = new[was]
            if not _is_for_writing(fd) and _unread(fd) and not _unread(reading):
                linux.call("tee", fd, writing, _unread(fd), 0)  # It copies, and consumes nothing.
            end = os.dup(writing if _is_for_writing(fd) else reading)
            os.set_blocking(end, os.get_blocking(fd))
            _put(end, fd)
        for reading, writing in new.values():
            os.close(reading)
            os.close(writing)

    def set_aside(self) -> None:
        """In the parked process: let go of all that the first run goes on using."""
        self._forget_closed()
        nothing = real.open(os.devnull, os.O_RDWR)
        for fd in self._streams:
            _put(os.dup(nothing), fd)
        os.close(nothing)
        for fd in self._connections:  # A client finds it closed, and makes a new one.
            dead, other_end = socket.socketpair()
            other_end.close()
            _put(dead.detach(), fd)
        self._renew_pipes()
        self._copy_memory()
        self._identities = _identities()

    def take_up(self, reopen: Callable[[str, int], int]) -> None:
        """In a resumed process, whose standard output and error are in place."""
        self._forget_closed()
        streams = {number: os.dup(number) for number in (1, 2)}
        for fd, number in self._streams.items():
            _put(os.dup(streams[number]), fd)
        for fd in streams.values():
            os.close(fd)
        self._renew_pipes()
        self._copy_memory()
        for file in self._files:
            if file.path:
                _put(reopen(file.path, file.flags), file.fd)
            else:
                _put(real.open(f"/proc/self/fd/{file.fd}", file.flags), file.fd)
            if file.offset:
                os.lseek(file.fd, file.offset, os.SEEK_SET)
        for mapping in self._mappings:
            if mapping.path:
                fd = reopen(mapping.path, os.O_RDWR)
                _map(mapping, fd, mapping.offset)
                os.close(fd)

    def _forget_closed(self) -> None:
        """A library may close what it holds when it hears of a fork, as huggingface_hub does."""
        now = _identities()
        closed = {fd for fd, was in self._identities.items() if fd > 2 and now.get(fd) != was}
        self._files = [file for file in self._files if file.fd not in closed]
        self._streams = {fd: number for fd, number in self._streams.items() if fd not in closed}
        self._connections = [fd for fd in self._connections if fd not in closed]
        self._pipes = [fd for fd in self._pipes if fd not in closed]

    def _nameless_files(self) -> list[_File]:
        return [file for file in self._files if not file.path and file.flags & os.O_ACCMODE]

    def _copy_memory(self) -> None:
        """Of what has no name in the view: temporary files, shared tensors, locks."""
        copies: dict[int, int] = {}
        for file in self._nameless_files():
            inode = real.fstat(file.fd).st_ino
            if inode not in copies:
                # Conda's Python has no `os.memfd_create`.
                copies[inode] = linux.call("memfd_create", "autofix", 0)
                with (
                    open(f"/proc/self/fd/{file.fd}", "rb", opener=real.open) as old,
                    open(copies[inode], "wb", closefd=False) as new,
                ):
                    shutil.copyfileobj(old, new)
            _put(os.dup(copies[inode]), file.fd)
        for mapping in _shared_mappings():
            if mapping.inode in copies:
                _map(mapping, copies[mapping.inode], mapping.offset)
            elif not mapping.path:
                content = ctypes.string_at(mapping.address, mapping.size)
                _map(mapping, -1, 0)
                ctypes.memmove(mapping.address, content, mapping.size)
        for fd in copies.values():
            os.close(fd)


def _identities() -> dict[int, Identity]:
    found = {}
    for fd in processes.open_files(os.getpid()):
        with contextlib.suppress(OSError):
            found[fd] = identity(fd)
    return found


def _name(target: str) -> str:
    return "" if target.endswith(_DELETED) or not target.startswith("/") else target


def _put(new: int, fd: int) -> None:
    os.dup2(new, fd, inheritable=os.get_inheritable(fd))
    os.close(new)


def _unread(fd: int) -> int:
    return int.from_bytes(fcntl.ioctl(fd, termios.FIONREAD, bytes(4)), sys.byteorder)


def _is_for_writing(fd: int) -> bool:
    return fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY


def _is_hung_up(fd: int) -> bool:
    poll = select.poll()
    poll.register(fd, select.POLLHUP | select.POLLERR)
    return bool(poll.poll(0))


def _is_idle_http(fd: int) -> bool:
    for sock, link in list(links.items()):
        if isinstance(sock, socket.socket) and sock.fileno() == fd:
            is_http = link.conversation is not None and bool(link.conversation.request)
            return is_http and _unread(fd) < _LONGEST_GOODBYE
    return False


def _shared_mappings() -> list[_Mapping]:
    found = []
    with open("/proc/self/maps", "rb", opener=real.open) as maps:
        rows = [line.split(maxsplit=5) for line in maps if b" rw-s " in line]
    for span, _, offset, _, inode, *name in rows:
        start, end = (int(address, 16) for address in span.split(b"-"))
        path = _name(os.fsdecode(b"".join(name).strip()))
        if path.startswith("/dev/") and not path.startswith("/dev/shm/"):
            raise CannotResume(f"the script has mapped the device {path}")
        found.append(_Mapping(start, end - start, int(offset, 16), int(inode), path))
    return found


def _map(mapping: _Mapping, fd: int, offset: int) -> None:
    """Put other shared memory at the mapping's address: a file's, or with no `fd` fresh."""
    flags = mmap.MAP_SHARED | _AT_THIS_ADDRESS | (mmap.MAP_ANONYMOUS if fd < 0 else 0)
    access = mmap.PROT_READ | mmap.PROT_WRITE
    linux.call("mmap", mapping.address, mapping.size, access, flags, fd, offset)
