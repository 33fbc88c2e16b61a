"""Paths on the local disk, without a JVM, and on any Hadoop file system, through Spark's."""

import glob
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Protocol
from urllib.parse import unquote, urlparse

from phenospark.errors import InputError


class FileInfo(NamedTuple):
    path: str
    size: int
    stamp: str  # changes whenever the file is replaced


def is_local(path: str) -> bool:
    return not re.match(r"(?!file:)[a-zA-Z][a-zA-Z0-9+.-]+:/", path)


def normalised(path: str) -> str:
    if not is_local(path):
        return path.rstrip("/")
    return os.path.abspath(os.path.expanduser(unquote(urlparse(path).path) if path.startswith("file:") else path))


def spark_path(path: str) -> str:
    """Spelled out, since a cluster's default file system is seldom the local one."""
    return f"file://{path}" if is_local(path) else path


def literal(path: str) -> str:
    """Spark's readers take every path as a glob."""
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", spark_path(path))


class FileSystem(Protocol):
    def read(self, path: str) -> bytes: ...
    def names(self, folder: str) -> list[str]: ...
    def delete(self, path: str) -> None: ...
    def find(self, pattern: str) -> list[FileInfo]:
        """The visible files at or below a path or glob."""

    def put(self, path: str, content: bytes) -> bool:
        """Create a file, whole or not at all, unless it exists."""

    def writing(self, path: str) -> Any:
        """A context that gives a stream, and puts the file in place only if the writing ends well."""


def file_system(path: str) -> FileSystem:
    return LocalFiles() if is_local(path) else HadoopFiles(path)


def read_file(path: str) -> bytes:
    try:
        return file_system(path).read(normalised(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def write_file(path: str, content: bytes) -> None:
    with writing(path) as stream:
        stream.write(content)


@contextmanager
def writing(path: str) -> Iterator[BinaryIO]:
    try:
        with file_system(path).writing(normalised(path)) as stream:
            yield stream
    except (PermissionError, IsADirectoryError, NotADirectoryError, FileExistsError) as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _draft(path: str) -> str:
    return f"{path.rpartition('/')[0]}/.draft-{uuid.uuid4().hex}"


def _refuse_table_formats(folder: str, names: list[str]) -> None:
    if {"_delta_log", ".hoodie"} & set(names):
        raise InputError(f"{folder} is a Delta or Hudi table, whose files include deleted rows: name it as table:NAME")


class LocalFiles:
    def read(self, path: str) -> bytes:
        return Path(path).read_bytes()

    def names(self, folder: str) -> list[str]:
        return sorted(os.listdir(folder)) if os.path.isdir(folder) else []

    def delete(self, path: str) -> None:
        if os.path.isdir(path):
            shutil.rmtree(path, ignore_errors=True)
        else:
            Path(path).unlink(missing_ok=True)

    def find(self, pattern: str) -> list[FileInfo]:
        if os.path.exists(pattern):
            roots = [pattern]
        else:
            roots = [root for root in glob.glob(pattern, recursive=True) if not os.path.basename(root).startswith("_")]
        try:
            return [found for root in roots for found in self._walk(root)]
        except OSError as error:  # skipping what cannot be listed would lose patients silently
            raise InputError(f"cannot list everything in {pattern}: {error.strerror}") from None

    def _walk(self, path: str) -> Iterator[FileInfo]:
        if not os.path.isdir(path):
            status = os.stat(path)
            yield FileInfo(path, status.st_size, f"{status.st_mtime_ns}-{status.st_ctime_ns}")
            return
        names = os.listdir(path)
        _refuse_table_formats(path, names)
        for name in names:
            if not name.startswith((".", "_")):
                yield from self._walk(os.path.join(path, name))

    def put(self, path: str, content: bytes) -> bool:
        draft = _draft(path)
        with self.writing(draft) as stream:
            stream.write(content)
        try:
            os.link(draft, path)
        except FileExistsError:
            return False
        finally:
            os.unlink(draft)
        return True

    @contextmanager
    def writing(self, path: str) -> Iterator[BinaryIO]:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        draft = _draft(path)
        try:
            with open(draft, "wb") as stream:
                yield stream
                if not stream.closed:
                    stream.flush()
                    os.fsync(stream.fileno())
            os.replace(draft, path)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft)


class HadoopFiles:
    def __init__(self, uri: str) -> None:
        from py4j.protocol import Py4JJavaError

        from phenospark.spark.session import get_session

        spark: Any = get_session()
        self.spark, self.path = spark, spark._jvm.org.apache.hadoop.fs.Path
        try:
            self.hadoop = self.path(uri).getFileSystem(spark._jsparkSession.sessionState().newHadoopConf())
        except Py4JJavaError as error:
            raise InputError(f"Spark cannot open {uri}: {error.java_exception.getMessage()}") from None

    def read(self, path: str) -> bytes:
        if not self.hadoop.exists(self.path(path)):
            raise FileNotFoundError(2, "No such file or directory")
        stream = self.hadoop.open(self.path(path))
        try:
            return bytes(self.spark._jvm.org.apache.commons.io.IOUtils.toByteArray(stream))
        finally:
            stream.close()

    def names(self, folder: str) -> list[str]:
        if not self.hadoop.exists(self.path(folder)):
            return []
        return sorted(status.getPath().getName() for status in self.hadoop.listStatus(self.path(folder)))

    def delete(self, path: str) -> None:
        self.hadoop.delete(self.path(path), True)

    def find(self, pattern: str) -> list[FileInfo]:
        if not self.hadoop.globStatus(self.path(pattern)):
            return []
        _refuse_table_formats(pattern, [n for n in ("_delta_log", ".hoodie") if self.names(f"{pattern}/{n}")])
        listing = self.spark.read.format("binaryFile").option("recursiveFileLookup", "true").load(pattern)
        rows = listing.selectExpr("path", "length", "unix_micros(modificationTime)").collect()
        return [FileInfo(unquote(path), size, str(stamp)) for path, size, stamp in rows]

    def put(self, path: str, content: bytes) -> bool:
        if self.hadoop.exists(self.path(path)):
            return False
        draft = self.path(_draft(path))
        stream = self.hadoop.create(draft, False)
        stream.write(content)
        stream.close()
        try:
            return bool(self.hadoop.rename(draft, self.path(path)))  # one file, and never over another
        except Exception:
            if self.hadoop.exists(self.path(path)):  # S3A raises where HDFS answers false
                return False
            raise
        finally:
            self.hadoop.delete(draft, False)

    @contextmanager
    def writing(self, path: str) -> Iterator[BinaryIO]:
        with tempfile.TemporaryDirectory() as scratch:
            with open(f"{scratch}/draft", "wb") as stream:
                yield stream
            self.hadoop.copyFromLocalFile(False, True, self.path(f"file://{scratch}/draft"), self.path(path))
