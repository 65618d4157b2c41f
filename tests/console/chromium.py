"""Starts the machine's own Chromium, headless."""

import os
import shutil

NAMES = ["chromium", "chromium-browser", "google-chrome"]


def launch(playwright):
    program = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, NAMES)), None)
    assert program, (
        "The console's tests need Chromium. Install it, as with `apt-get install chromium`, "
        "or set CHROMIUM to its path."
    )
    return playwright.chromium.launch(executable_path=program)
