"""Downloads a release's retained chunks on a separate connection, so that they never delay readings."""

import threading
import time

from hazecast_edge.common.errors import BadMessageError, UserError
from hazecast_edge.net.mqtt_client import BlockingMqttClient, BrokerEndpoint, batch_filters
from hazecast_edge.net.topics import Topics
from hazecast_edge.updates.manifest import Manifest, compute_sha256, join_chunks

CHUNK_TIMEOUT = 60  # seconds without a valid chunk, after which the rest count as missing


class RetryableUpdateError(UserError):
    """The update failed for a reason that does not show the release to be invalid."""


class CorruptChunkError(RetryableUpdateError):
    """A chunk has the wrong hash. Any client of the broker can cause that, so the release is retried."""


def download_artifact(
    broker: BrokerEndpoint, manifest: Manifest, chunk_cache: dict[str, bytes], cancel: threading.Event
) -> bytes:
    """Return the artifact of `manifest`. Valid chunks go into `chunk_cache`, by hash, so a retry resumes.

    Raises RetryableUpdateError if chunks are missing or corrupt, and BadMessageError if the joined file
    does not match the manifest.
    """
    artifact, topics = manifest.artifact, Topics(manifest.site, manifest.KIND)
    if artifact is None or not manifest.chunks:
        raise RetryableUpdateError("the file is neither here nor on the broker; publish it")
    missing = {
        topics.format_chunk_topic(artifact.sha256, index): chunk_hash
        for index, chunk_hash in enumerate(manifest.chunks)
        if chunk_hash not in chunk_cache
    }
    if missing:
        with BlockingMqttClient(broker) as client:
            _receive_chunks(client, missing, chunk_cache, cancel)
    data = join_chunks([chunk_cache[chunk_hash] for chunk_hash in manifest.chunks])
    if (len(data), compute_sha256(data)) != (artifact.size, artifact.sha256):
        raise BadMessageError("the file's size or hash is not the manifest's")
    return data


def _receive_chunks(
    client: BlockingMqttClient,
    missing: dict[str, str],
    chunk_cache: dict[str, bytes],
    cancel: threading.Event,
) -> None:
    """Move each valid chunk from `missing`, which maps topics to expected hashes, to `chunk_cache`.

    Only one packet of filters is subscribed at a time, because hosted brokers allow as few as ten.
    """
    mismatched: set[str] = set()
    deadline = time.monotonic() + CHUNK_TIMEOUT
    for batch in batch_filters(missing):
        client.subscribe(*batch)
        while (awaited := (missing.keys() & batch) - mismatched) and time.monotonic() < deadline:
            if cancel.is_set():
                break
            for message in client.iter_messages(0.05):
                if message.topic not in missing or not message.payload:
                    continue
                if compute_sha256(chunk := bytes(message.payload)) == missing[message.topic]:
                    chunk_cache[missing.pop(message.topic)] = chunk
                    deadline = time.monotonic() + CHUNK_TIMEOUT
                else:
                    mismatched.add(message.topic)
        if awaited:
            break
        client.unsubscribe(*batch)
    if corrupt := mismatched & missing.keys():
        raise CorruptChunkError(f"{len(corrupt)} of the chunks on the broker were changed; publish again")
    if missing:
        raise RetryableUpdateError(f"{len(missing)} of the chunks have not arrived")
