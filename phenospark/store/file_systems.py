"""Single files and folders: on the local disk without a JVM, and on any Hadoop file system through Spark's."""

import errno
import grp
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from phenospark.errors import InputError
from phenospark.spark.session import get_session
from phenospark.store.paths import is_local, temporary_beside, without_scheme

NOT_OFFERED = {errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS}


class Access(NamedTuple):
    is_folder: bool
    mode: int
    group: str


class Files:
    """What is written is patient data: only its owner may read it, and this group if there is one."""

    def __init__(self, group: str | None = None) -> None:
        self.group = group

    def mode(self, is_folder: bool) -> int:
        return (0o750 if is_folder else 0o640) & (0o770 if self.group else 0o700)


class LocalFiles(Files):
    def access(self, path: str) -> Access:
        found = os.stat(without_scheme(path))
        return Access(stat.S_ISDIR(found.st_mode), found.st_mode & 0o777, _group_name(found.st_gid))

    def restrict(self, path: str, is_folder: bool) -> None:
        if self.group:
            try:
                shutil.chown(without_scheme(path), group=int(self.group) if self.group.isdigit() else self.group)
            except (LookupError, PermissionError):
                raise InputError(f"cannot give {without_scheme(path)} to group {self.group}: are you in it?") from None
        try:
            os.chmod(without_scheme(path), self.mode(is_folder))
        except OSError as error:
            if error.errno not in NOT_OFFERED:  # on some mounts, only the mount's options say who may read
                raise

    def make_folder(self, path: str) -> None:
        os.makedirs(without_scheme(path), 0o700, exist_ok=True)
        self.restrict(path, is_folder=True)

    def exists(self, path: str) -> bool:
        return os.path.exists(without_scheme(path))

    def read(self, path: str) -> bytes:
        return Path(without_scheme(path)).read_bytes()

    def names(self, folder: str) -> list[str]:
        with suppress(FileNotFoundError, NotADirectoryError):
            return sorted(os.listdir(without_scheme(folder)))
        return []

    def delete(self, path: str) -> None:
        if os.path.isdir(local := without_scheme(path)):
            shutil.rmtree(local, ignore_errors=True)
        else:
            Path(local).unlink(missing_ok=True)

    def replace(self, temporary: str, path: str) -> None:
        os.replace(without_scheme(temporary), without_scheme(path))

    def put(self, path: str, content: bytes) -> bool:
        """Create a file unless it exists. Where there are no hard links, it is empty for an instant."""
        temporary = temporary_beside(path)
        with self.writing(temporary) as stream:
            stream.write(content)
        try:
            _link_or_copy(without_scheme(temporary), without_scheme(path))
            self.restrict(path, is_folder=False)
        except FileExistsError:
            return False
        finally:
            self.delete(temporary)
        return True

    @contextmanager
    def writing(self, path: str, private: bool = True) -> Iterator[BinaryIO]:
        """A stream whose file is put in place only if the writing ends well."""
        temporary = without_scheme(temporary_beside(path))
        os.makedirs(os.path.dirname(temporary), exist_ok=True)
        try:
            with open(temporary, "wb", opener=partial(os.open, mode=0o600 if private else 0o666)) as stream:
                if private:
                    self.restrict(temporary, is_folder=False)
                yield stream
                if not stream.closed:
                    stream.flush()
                    os.fsync(stream.fileno())
            self.replace(temporary, path)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(temporary)


def _group_name(number: int) -> str:
    with suppress(KeyError):
        return grp.getgrgid(number).gr_name
    return str(number)


def _link_or_copy(temporary: str, path: str) -> None:
    try:
        os.link(temporary, path)
    except OSError as error:
        if error.errno not in NOT_OFFERED:
            raise
        with open(path, "xb") as stream:
            stream.write(Path(temporary).read_bytes())


class RemoteFiles(Files):
    def __init__(self, path: str, group: str | None = None) -> None:
        from phenospark.spark.jvm import HadoopFileSystem

        super().__init__(group)
        self.hadoop = hadoop = HadoopFileSystem(get_session(), path)
        self.exists, self.read, self.names, self.delete = hadoop.exists, hadoop.read, hadoop.names, hadoop.delete

    def access(self, path: str) -> Access:
        return Access(*self.hadoop.access(path))

    def restrict(self, path: str, is_folder: bool) -> None:
        self.hadoop.set_access(path, self.mode(is_folder), self.group)

    def make_folder(self, path: str) -> None:
        self.hadoop.make_folder(path)
        self.restrict(path, is_folder=True)

    def concatenate(self, header: bytes, parts: list[str], path: str, private: bool = True) -> None:
        """Write the header and then each part's bytes as one file, which is closed to others while it is empty."""
        with closing(self.hadoop.create(path)) as joined:
            if private:
                self.restrict(path, is_folder=False)
            joined.write(header)
            for part in parts:
                self.hadoop.copy(part, joined)

    def replace(self, temporary: str, path: str) -> None:
        if is_folder(self, path):  # Hadoop would delete it, with all that it holds
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
        self.delete(path)
        if not self.hadoop.rename(temporary, path):
            raise FileExistsError(errno.EEXIST, "Another job wrote it at the same time")

    def put(self, path: str, content: bytes) -> bool:
        """Create a file, whole, unless it exists."""
        if self.exists(path):
            return False
        with self.writing(temporary := temporary_beside(path)) as stream:
            stream.write(content)
        try:
            return self.hadoop.rename(temporary, path)
        finally:
            self.delete(temporary)

    @contextmanager
    def writing(self, path: str, private: bool = True) -> Iterator[BinaryIO]:
        with tempfile.TemporaryDirectory() as scratch:
            with open(f"{scratch}/temporary", "wb") as stream:
                yield stream
            self.concatenate(b"", [f"file:{scratch}/temporary"], path, private)


def file_system(path: str, group: str | None = None) -> LocalFiles | RemoteFiles:
    return LocalFiles(group) if is_local(path) else RemoteFiles(path, group)


def is_folder(files: LocalFiles | RemoteFiles, path: str) -> bool:
    return files.exists(path) and files.access(path).is_folder


def restrict_all(files: LocalFiles | RemoteFiles, path: str) -> None:
    """Close a path and all below it to other users, since Spark's writers go by the site's umask."""
    has_files = files.access(path).is_folder
    files.restrict(path, is_folder=has_files)
    for name in files.names(path) if has_files else []:
        restrict_all(files, f"{path}/{name}")


def replace_file(files: LocalFiles | RemoteFiles, path: str, content: bytes, private: bool = True) -> None:
    """Write a file so that no reader sees a part of it."""
    with files.writing(temporary := temporary_beside(path), private) as stream:
        stream.write(content)
    files.replace(temporary, path)
