"""Writes the tables of docs/performance.md and the README's chart from docs/performance.json."""

import argparse
import re
from pathlib import Path

from chart import chart
from results import GROUPS, PUBLISHED, ROOT, Result, load, merge
from tables import group_table


def render(results: list[Result], root: Path = ROOT) -> None:
    """A group without results keeps the table that it has."""
    sections = {}
    for group in GROUPS:
        if rows := [result for result in results if result["group"] == group]:
            sections[group] = group_table(rows)
    _fill(root / "docs/performance.md", sections)
    (root / "docs/performance.svg").write_text(chart(results))
    chips = dict.fromkeys(result["machine"].split(",")[0] for result in results)
    picture = "![Kiln's speed over its peers'](docs/performance.svg)"
    _fill(root / "README.md", {"chart": f"{picture}\n\nOn {' and '.join(chips)}."})


def _fill(page: Path, sections: dict[str, str]) -> None:
    text = page.read_text()
    for name, body in sections.items():
        found = re.search(f"<!-- bench: {name} -->\n(.*?)<!-- end -->", text, re.DOTALL)
        if not found:
            raise SystemExit(f"{page} lacks '<!-- bench: {name} -->' and '<!-- end -->'")
        text = f"{text[: found.start(1)]}\n{body}\n\n{text[found.end(1) :]}"
    page.write_text(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="results of run.py to merge in first")
    files = parser.parse_args().files
    for file in files or [PUBLISHED]:
        if not file.is_file():
            parser.error(f"there is no file {file}")
    render(merge(PUBLISHED, [result for file in files for result in load(file)]))


if __name__ == "__main__":
    main()
