"""Lets the site's links leave docs/: the README is its first page, and any other file that is linked gets a page."""

import os
import re
from pathlib import Path

from mkdocs.structure.files import File

DOCS = Path(__file__).resolve().parent
ROOT = DOCS.parent
README = ROOT / "README.md"
LINKED_PATH = re.compile(r"(?<=\]\()[\w./-]+(?=[)#])")


def place_in_site(path):
    if path == README:
        return "index.md"
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    # MkDocs leaves out names that start with a dot.
    return f"repository/{path.relative_to(ROOT).as_posix()}".replace("/.", "/").removesuffix(".md") + ".md"


def as_markdown(path):
    if path.suffix == ".md":
        return path.read_text()
    title = f"# {path.relative_to(ROOT)}\n\n"
    if path.is_dir():
        return title + "".join(f"- [{each.name}]({path.name}/{each.name})\n" for each in sorted(path.glob("[!_.]*.*")))
    return f"{title}````{path.suffix.lstrip('.')}\n{path.read_text()}````\n"


def add_page(path, files, config):
    """Adds the page of `path` and those that it links to, with their links turned into the site's."""
    place = place_in_site(path)
    page = files.get_file_from_path(place)
    if page is None:
        files.append(page := File.generated(config, place, content=as_markdown(path)))

    def relinked(link):
        target = (path.parent / link[0]).resolve()
        if not target.exists():
            return link[0]  # for MkDocs to report
        if files.get_file_from_path(place_in_site(target)) is None:
            add_page(target, files, config)
        return Path(os.path.relpath(place_in_site(target), Path(place).parent)).as_posix()

    page.content_string = LINKED_PATH.sub(relinked, page.content_string)


def on_files(files, config):
    for path in [README, *sorted(DOCS.rglob("*.md"))]:
        add_page(path, files, config)
