import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

QUIET = ("background-networking", "component-update", "sync", "gpu", "quic")

expect.set_options(timeout=120_000)  # a backstop for a hang


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright:
        flags = [f"--disable-{feature}" for feature in QUIET]
        launched = playwright.chromium.launch(executable_path=path, args=flags)
        yield launched
        launched.close()
