"""The sensor payload test cases. Each file sets a default source and topic, which a case may override."""

import tomllib
from pathlib import Path

DIRECTORY = Path(__file__).parents[1] / "edge/ingest/decoders/payloads"


def load_payload_cases():
    cases = {}
    for path in sorted(DIRECTORY.glob("*.toml")):
        defaults = tomllib.loads(path.read_text("utf-8"))
        cases |= {f"{path.stem}/{name}": defaults | case for name, case in defaults.pop("cases").items()}
    return cases
