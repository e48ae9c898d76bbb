"""Headless Chromium, from PATH or else unpacked from Debian's package."""

import os
from contextlib import contextmanager
from unittest.mock import patch

from playwright.sync_api import sync_playwright

from tests.support.servers import (
    UNPACK_DIRECTORY,
    find_program,
    get_program_environment,
    unpack_missing_library,
)


@contextmanager
def launch_chromium():
    """Yield a Playwright browser."""
    unpack_missing_library("atomic", "libatomic1")  # for Playwright's driver
    executable_path, variables = find_program("chromium", "chromium"), get_program_environment()
    if executable_path.startswith(str(UNPACK_DIRECTORY)):
        # A machine without a desktop has no fonts or Fontconfig files but the unpacked ones.
        variables |= {
            "XDG_DATA_HOME": f"{UNPACK_DIRECTORY}/usr/share",
            "FONTCONFIG_PATH": f"{UNPACK_DIRECTORY}/etc/fonts",
        }
    with patch.dict(os.environ, variables):  # the driver inherits this environment
        playwright = sync_playwright().start()
    try:
        yield playwright.chromium.launch(executable_path=executable_path, env=variables)
    finally:
        playwright.stop()
