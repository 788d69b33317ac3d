"""Read the entries of a zip or a tar, as the tools on people's machines write them."""

import lzma
import os
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, Literal

from autofix_service.archives import BadProject, Entry, TooLarge

_UTF8_FLAG = 0x800
#: In a zip's directory, on average: a fixed record of 46, the path, and times and owners.
_BYTES_FOR_AN_ENTRY = 256
_DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    RuntimeError,  # an encrypted zip, or an unknown compression method
    ValueError,
)


def read_archive(upload: IO[bytes], most_files: int) -> Iterator[Entry]:
    """A zip, or a tar that is plain or compressed with gzip, bzip2 or xz."""
    upload.seek(0)
    is_zip = upload.read(2) == b"PK"
    upload.seek(0)
    return _zip_entries(upload, most_files) if is_zip else _tar_entries(upload)


@contextmanager
def refusing_damage() -> Iterator[None]:
    """Damage can show at any read of an archive's entries or of their content."""
    try:
        yield
    except _DAMAGE as error:
        reason = str(error).partition("\n")[0].rstrip(":")
        raise BadProject(f"The upload is not a readable zip or tar archive: {reason}.") from None


def _tar_entries(upload: IO[bytes]) -> Iterator[Entry]:
    with tarfile.open(fileobj=upload, tarinfo=_ModestHeader) as tar:
        for member in tar:
            if member.isfile():
                content, executable = tar.extractfile(member), bool(member.mode & 0o100)
                yield Entry(member.name, "file", member.size, content, executable=executable)
            elif member.isdir():
                yield Entry(member.name, "folder")
            elif member.issym() or member.islnk():
                kind: Literal["symlink", "hardlink"] = "symlink" if member.issym() else "hardlink"
                yield Entry(member.name, kind, target=member.linkname)
            else:
                raise BadProject(f"{member.name!r} is a device or a pipe, not a file.")


class _ModestHeader(tarfile.TarInfo):
    """tarfile reads long-name and pax headers into memory whole, whatever size they claim."""

    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        if self.size < 0 or (not self.isfile() and self.size > 16_384):
            raise BadProject("The archive has a header of an impossible size.")
        return super()._proc_member(archive)  # type: ignore[misc,no-any-return]


def _require_modest_directory(upload: IO[bytes], most_files: int) -> None:
    """zipfile parses the whole directory on opening, by its size and not by its stated count."""
    module: Any = zipfile  # it has no public way to read the end record alone
    if end := module._EndRecData(upload):
        count, size = end[module._ECD_ENTRIES_TOTAL], end[module._ECD_SIZE]
        if count > most_files or size > max(most_files * _BYTES_FOR_AN_ENTRY, 1 << 20):
            raise TooLarge(f"The project has more than {most_files} files and folders.")


def _zip_entries(upload: IO[bytes], most_files: int) -> Iterator[Entry]:
    _require_modest_directory(upload, most_files)
    with zipfile.ZipFile(upload) as archive:
        for member in archive.infolist():
            name, mode = _zip_name(member), member.external_attr >> 16
            if name.endswith("/"):
                yield Entry(name, "folder")
                continue
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                # zipfile expands the other methods without bound, whatever size is asked for.
                raise BadProject(f"{name!r} must be stored or deflated in the zip.")
            with archive.open(member) as content:
                if stat.S_ISLNK(mode):
                    yield Entry(name, "symlink", target=os.fsdecode(content.read(4096)))
                else:
                    size, executable = member.file_size, bool(mode & 0o100)
                    yield Entry(name, "file", size, content, executable=executable)


def _zip_name(member: zipfile.ZipInfo) -> str:
    name = member.filename
    if not member.flag_bits & _UTF8_FLAG:
        # macOS writes UTF-8 without saying so, and zipfile then assumes the DOS character set.
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    # Windows PowerShell separates folders with backslashes.
    return name.replace("\\", "/")
