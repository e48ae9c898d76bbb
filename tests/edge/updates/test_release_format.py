import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hazecast_edge.common.errors import BadMessageError, UserError
from hazecast_edge.updates.keyring import KeyList
from hazecast_edge.updates.manifest import (
    CHUNK_BYTES,
    MAX_MODEL_BYTES,
    Manifest,
    join_chunks,
    parse_chunk_count,
    split_chunks,
)
from hazecast_edge.updates.signatures import MAX_MESSAGE_BYTES, read_public_key, read_signer, verify_statement
from hazecast_trainer.fleet.keys import generate_key_pair
from tests.support.releases import SITE, make_manifest, make_signer
from tests.support.servers import find_program

OWNER = make_signer(1)
MANIFEST = make_manifest(b"model", 7)
LINE = OWNER.sign(MANIFEST)


def test_release_format_is_stable():
    header, key, _, body = LINE.split(b" ", 3)
    assert header == b"hazecast-release/1"
    assert key == b"8a88e3dd7409f195fd52db2d3cba5d72ca6709bf1d94121bf3748801b40f6f5c"
    assert body.startswith(b'{"site":"hazecast","sequence":7,"audience":"*","model":{"sha256":"9372c470')
    assert split_chunks(b"model") == [b"hazecast-chunk/1 0/1\nmodel"]
    assert verify_statement(LINE, Manifest, SITE) == (OWNER.key, MANIFEST)


def test_modified_or_truncated_line_is_rejected():
    for offset in range(len(LINE)):
        for modified in (LINE[:offset], LINE[:offset] + bytes([LINE[offset] ^ 1]) + LINE[offset + 1 :]):
            with pytest.raises(BadMessageError):
                verify_statement(modified, Manifest, SITE)


def test_statement_of_another_kind_is_rejected():
    key_list = OWNER.sign(KeyList(SITE, 7))
    for line in (key_list, key_list.replace(b"-keys/", b"-release/")):
        with pytest.raises(BadMessageError, match="signature"):
            verify_statement(line, Manifest, SITE)


@given(st.integers(1, 4), st.integers(-1, 1), st.binary(min_size=1, max_size=30))
def test_chunks_round_trip(full_chunks, extra_bytes, pattern):
    size = full_chunks * CHUNK_BYTES + extra_bytes
    model = (pattern * size)[:size]
    chunks = split_chunks(model)
    assert join_chunks(chunks) == model
    assert len(chunks) == parse_chunk_count(chunks[0]) == full_chunks + (extra_bytes > 0)


def test_manifest_of_the_largest_model_fits_in_a_message():
    largest = make_manifest(bytes(MAX_MODEL_BYTES), 2**53, "d" * 64, earlier=(MANIFEST.artifact,) * 5)
    assert len(OWNER.sign(largest)) < MAX_MESSAGE_BYTES
    assert verify_statement(OWNER.sign(largest), Manifest, SITE)[1] == largest


def test_openssl_keys_are_accepted(tmp_path):
    openssl, private, public = find_program("openssl", "openssl"), tmp_path / "k", tmp_path / "p"
    subprocess.run([openssl, "genpkey", "-algorithm", "ed25519", "-out", private], check=True)
    subprocess.run([openssl, "pkey", "-in", private, "-pubout", "-out", public], check=True)
    assert read_signer(private).key == read_public_key(public)


@pytest.mark.parametrize(
    "edit",
    [
        lambda pem: pem.replace(b"\n", b"\r\n"),
        lambda pem: b"\xef\xbb\xbf" + pem,
        lambda pem: b"the roof's key\n\n" + pem.strip(),
        lambda pem: pem.replace(b"\n", b" \n"),
    ],
)
def test_key_survives_editor_changes(tmp_path, edit):
    private, public = generate_key_pair(tmp_path)
    key = read_public_key(public)
    for file in (private, public):
        file.write_bytes(edit(file.read_bytes()))
    assert read_public_key(public) == read_signer(private).key == key


def test_invalid_key_file_is_rejected_with_its_cause(tmp_path):
    private, public = generate_key_pair(tmp_path)
    (invalid := tmp_path / "invalid").write_bytes(b"\xff" * 100)
    (two_keys := tmp_path / "two_keys").write_bytes(public.read_bytes() * 2)
    for read_key, file, expected_error in [
        (read_signer, public, "is a public key"),
        (read_public_key, private, "is a private key"),
        (read_public_key, two_keys, "several keys"),
        (read_signer, invalid, "not an unencrypted Ed25519"),
        (read_public_key, invalid, "not an Ed25519"),
        (read_public_key, tmp_path / "absent", "Cannot read"),
    ]:
        with pytest.raises(UserError, match=expected_error):
            read_key(file)
