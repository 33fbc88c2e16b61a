"""The few files of a store that change: what it remembers from job to job, under `state/`, and its status."""

import json
from typing import Any

from phenospark.store.file_systems import replace_file
from phenospark.store.store import Store


def read_state(store: Store, name: str) -> bytes | None:
    return store.files.read(path) if store.files.exists(path := f"{store.root}/state/{name}") else None


def write_state(store: Store, name: str, content: bytes | None) -> None:
    """None removes it."""
    if content is None:
        store.files.delete(f"{store.root}/state/{name}")
        return
    if not store.files.exists(folder := f"{store.root}/state"):
        store.files.make_folder(folder)
    replace_file(store.files, f"{folder}/{name}", content)


def recalled(store: Store, name: str) -> dict[str, Any]:
    return json.loads(read_state(store, f"{name}.json") or "{}")


def remember(store: Store, name: str, value: dict[str, Any]) -> None:
    if value != recalled(store, name):
        write_state(store, f"{name}.json", json.dumps(value, indent=1).encode() if value else None)
