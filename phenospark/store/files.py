"""Reading and writing a file at a path that the user gave. A path that does not work is an InputError."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from phenospark.errors import InputError
from phenospark.store.file_systems import file_system
from phenospark.store.paths import resolved


def read_file(given: str) -> bytes:
    try:
        return file_system(path := resolved(given)).read(path)
    except OSError as error:
        raise InputError(f"cannot read {given}: {error.strerror}") from None


def write_file(given: str, content: bytes, group: str | None = None, private: bool = True) -> None:
    with writing(given, group, private) as stream:
        stream.write(content)


@contextmanager
def writing(given: str, group: str | None = None, private: bool = True) -> Iterator[BinaryIO]:
    try:
        with file_system(path := resolved(given), group).writing(path, private) as stream:
            yield stream
    except (PermissionError, IsADirectoryError, NotADirectoryError, FileExistsError) as error:
        raise InputError(f"cannot write {given}: {error.strerror}") from None
