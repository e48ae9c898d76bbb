"""The agent's outputs are byte-identical to the files in `expected/`. `replay.py` regenerates them."""

from difflib import unified_diff
from itertools import islice

from tests.golden.replay import EXPECTED_DIRECTORY, record_outputs


def test_replay_outputs_match_the_golden_files(tmp_path):
    actual = record_outputs(tmp_path)
    expected = {path.name: path.read_bytes().decode() for path in EXPECTED_DIRECTORY.iterdir()}
    assert actual.keys() == expected.keys()
    differences = [
        line
        for name, text in expected.items()
        for line in islice(
            unified_diff(text.splitlines(True), actual[name].splitlines(True), name, "actual", n=0), 8
        )
    ]
    assert not differences, "".join(differences)
