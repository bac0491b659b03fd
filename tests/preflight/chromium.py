"""Opens a page in Chromium. As a script it takes the picture `PNG` of the file `PAGE`."""

import contextlib
import os
import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

NAMES = ("chromium", "chromium-browser", "google-chrome")
PICTURE = {"width": 1180, "height": 1180}


@contextlib.contextmanager
def launched():
    program = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, NAMES)), None)
    if not program:
        raise FileNotFoundError(f"install one of {', '.join(NAMES)}, or set CHROMIUM to its path")
    with sync_playwright() as playwright:
        # No name resolves, so neither a page nor the browser itself can reach anything.
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-lcd-text"]
        yield playwright.chromium.launch(executable_path=program, args=flags)


if __name__ == "__main__":
    page, png = sys.argv[1:]
    with launched() as browser:
        tab = browser.new_page(viewport=PICTURE)
        tab.goto(Path(page).resolve().as_uri())
        tab.screenshot(path=png)
