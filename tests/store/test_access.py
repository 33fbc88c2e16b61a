"""Who may read what is written, and what a disk that refuses it does."""

import errno
import grp
import os
import shutil

import pytest

from phenospark.errors import InputError, redacted
from phenospark.store.file_systems import RemoteFiles, restrict_all
from phenospark.store.store import Store
from tests.helpers import ok, refused

GROUP = grp.getgrgid(os.getegid()).gr_name


@pytest.fixture
def store(labelled, tmp_path):
    return shutil.copytree(labelled, tmp_path / "store")


def modes(*paths):
    return {one.stat().st_mode & 0o777 for path in paths for one in [path, *path.rglob("*")]}


def written(store, folder):
    """Each kind of file that names patients."""
    paths = [folder / name for name in ("cohort.csv", "parts.parquet", "sheet.xlsx", "page.html")]
    ok("export", "cohort", "--to", paths[0], "--store", store)
    ok("export", "cohort", "--to", f"{paths[1]}/", "--store", store)
    ok("sample", "--size", 20, "--to", paths[2], "--store", store)
    patient = paths[0].read_text().splitlines()[1].split(",")[0].strip('"')
    ok("explain", "--patient", patient, "--to", paths[3], "--store", store)
    return paths


def test_patient_data_is_closed_to_other_users(store, tmp_path):
    assert modes(store, *written(store, tmp_path)) == {0o700, 0o600}


def test_a_store_that_was_open_is_closed_and_stays_with_its_group(store, tmp_path):
    for path in [store, *store.rglob("*")]:
        path.chmod(0o755)
    ok("sample", "--size", 30, "--to", tmp_path / "first.csv", "--store", store, "--group", GROUP)
    assert modes(store, tmp_path / "first.csv", *written(store, tmp_path)) == {0o750, 0o640}
    assert "are you in it" in refused("sample", "--to", tmp_path / "x.csv", "--store", store, "--group", "no such")


def test_the_same_through_hadoop(spark, tmp_path):
    files, folder = RemoteFiles(f"file:{tmp_path}", GROUP), tmp_path / "folder"
    files.make_folder(f"file:{folder}")
    assert files.put(f"file:{folder}/pointer", b"1")
    (folder / "part").touch(0o644)
    restrict_all(files, f"file:{folder}/part")
    assert (modes(folder), files.access(f"file:{folder}")) == ({0o750, 0o640}, (True, 0o750, GROUP))


def test_a_file_never_replaces_a_folder(store, tmp_path):
    (folder := tmp_path / "mentions.parquet").mkdir()
    (folder / "part-0").touch()
    (tmp_path / "new").touch()
    assert "is a folder" in refused("export", "cohort", "--to", folder, "--store", store)
    with pytest.raises(IsADirectoryError):
        RemoteFiles(f"file:{tmp_path}").replace(f"file:{tmp_path}/new", f"file:{folder}")
    assert (folder / "part-0").exists()


@pytest.mark.parametrize(("call", "code"), [("fsync", errno.ENOSPC), ("makedirs", errno.EROFS)])
def test_a_full_or_read_only_disk_gives_one_sentence_and_keeps_the_last_run(store, tmp_path, monkeypatch, call, code):
    def refuse(*_, **__):
        raise OSError(code, os.strerror(code))

    before = Store(str(store)).current(), sorted(store.rglob("*"))
    monkeypatch.setattr(os, call, refuse)
    for job in (["sample"], ["export", "cohort"]):
        assert os.strerror(code) in refused(*job, "--to", tmp_path / "out.csv", "--store", store, status=1)
    assert (Store(str(store)).current(), sorted(store.rglob("*"))) == before
    assert list(tmp_path.iterdir()) == [store]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cannot read jdbc:oracle:thin:me/hunter2@db#gold: no", "cannot read jdbc:***: no"),
        ("at s3a://me:hunter2@bucket/in", "at s3a://***@bucket/in"),
        ("server;Password={hunter 2};user=me", "server;Password=***;user=me"),
        ("/in/patient_id=123/day=2024-05-06/a.csv, line 2", "/in/patient_id=***/day=***/a.csv, line 2"),
        ("there is no file at /in/mrn=123", "there is no file at /in/mrn=***"),
        ("cannot read mrn=12 3/a.csv", "cannot read mrn=***/a.csv"),
        ("write a JDBC table as jdbc:URL#TABLE, and a seed as NAME=ID", None),
    ],
)
def test_no_message_holds_a_password_or_a_folder_that_is_named_after_a_patient(text, expected):
    assert str(InputError(text)) == redacted(redacted(text)) == (expected or text)
