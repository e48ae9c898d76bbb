import gzip

import pytest

from hazecast_edge.common.atomic_file import open_atomic


@pytest.mark.parametrize("durable", [False, True])
def test_failed_write_leaves_only_the_old_file(tmp_path, durable):
    (path := tmp_path / "data").write_bytes(b"old")

    def write_partially():
        with open_atomic(path, durable=durable) as file:
            file.write(b"new")
            raise InterruptedError

    with pytest.raises(InterruptedError):
        write_partially()
    assert [(entry, entry.read_bytes()) for entry in tmp_path.iterdir()] == [(path, b"old")]


def test_gz_suffix_compresses_an_output_file(tmp_path):
    with open_atomic(tmp_path / "data.gz") as file:
        file.write(b"new")
    assert gzip.decompress((tmp_path / "data.gz").read_bytes()) == b"new"


def test_durable_private_file_is_uncompressed_and_owner_only(tmp_path):
    with open_atomic(path := tmp_path / "data.gz", durable=True, private=True) as file:
        file.write(b"new")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o600)


@pytest.mark.parametrize("name", ["hours.csv", "hours.csv.gz"])
def test_a_replaced_file_keeps_its_mode(tmp_path, name):
    (path := tmp_path / name).touch(mode=0o600)
    with open_atomic(path) as file:
        file.write(b"new")
    assert path.stat().st_mode & 0o777 == 0o600
