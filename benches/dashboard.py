"""Makes the site that `asv publish` wrote work offline, and open on its table of results.

    python -m benches.dashboard SITE ARCHIVE

asv's page loads its libraries from public servers. Release 0.5.1 of asv was the last to include
them, so ARCHIVE is the source archive of that release, and the page gets its copies.
"""

import argparse
import json
import re
import tarfile
from pathlib import Path

#: The name of each library on its server, and in the archive.
LIBRARIES = {
    "bootstrap.min.css": "bootstrap-3.1.0.min.css",
    "bootstrap.min.js": "bootstrap-3.1.0.min.js",
    "jquery-3.3.1.min.js": "jquery-3.3.1.min.js",
    "jquery.flot.categories.min.js": "jquery.flot-0.8.3.categories.min.js",
    "jquery.flot.min.js": "jquery.flot-0.8.3.min.js",
    "jquery.flot.orderBars.js": "jquery.flot.orderBars.js",
    "jquery.flot.selection.min.js": "jquery.flot-0.8.3.selection.min.js",
    "jquery.flot.time.min.js": "jquery.flot-0.8.3.time.min.js",
    "md5.min.js": "md5.js",
    "stupidtable.min.js": "stupidtable.js",
}
FOLDER_IN_ARCHIVE = "asv-0.5.1/asv/www/vendor"
#: The address in a tag that loads a library, and the checksum of the server's copy.
REMOTE = re.compile(
    r'(<(?:script|link)\b[^>]*?(?:src|href))="(https?://[^"]*)"(?: integrity="[^"]*")?'
)
#: asv opens on a plot of each benchmark's history, which is empty after one run.
OPEN_ON_THE_TABLE = '<script>location.hash ||= "#/summarylist"</script>'


def with_local_libraries(page: str) -> str:
    """Returns asv's page with each library loaded from the folder `vendor`."""

    def local(tag: re.Match[str]) -> str:
        name = tag[2].rpartition("/")[2]
        if name not in LIBRARIES:
            raise SystemExit(f"asv's page loads {tag[2]}, which is not in LIBRARIES of {__file__}")
        return f'{tag[1]}="vendor/{LIBRARIES[name]}"'

    return REMOTE.sub(local, page)


def leave_out_benchmarks_with_no_result(site: Path) -> None:
    """asv's grid would show an empty place for each benchmark that was not run."""
    index = json.loads((site / "index.json").read_text("utf-8"))
    measured = {path.stem for path in (site / "graphs/summary").glob("*.json")}
    index["benchmarks"] = {k: v for k, v in index["benchmarks"].items() if k in measured}
    (site / "index.json").write_text(json.dumps(index), "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("site", type=Path)
    parser.add_argument("archive", type=Path)
    options = parser.parse_args()

    (options.site / "vendor").mkdir(exist_ok=True)
    with tarfile.open(options.archive) as archive:
        for name in LIBRARIES.values():
            library = archive.extractfile(f"{FOLDER_IN_ARCHIVE}/{name}")
            assert library, f"{name} is not a file"
            (options.site / "vendor" / name).write_bytes(library.read())
    index = options.site / "index.html"
    page = with_local_libraries(index.read_text("utf-8"))
    index.write_text(page.replace("<head>", f"<head>{OPEN_ON_THE_TABLE}"), "utf-8")
    leave_out_benchmarks_with_no_result(options.site)


if __name__ == "__main__":
    main()
