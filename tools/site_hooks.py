"""MkDocs hooks that add files from outside docs/ to the site, so that one link works there and in the repository."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[1]

# The page of the site that shows each file.
PAGES = {
    ROOT / "README.md": "index.md",
    ROOT / "CHANGELOG.md": "changelog.md",
    ROOT / "CONTRIBUTING.md": "contributing.md",
    ROOT / "LICENSE": "license.md",
    ROOT / "examples" / "train_distributed.py": "train_distributed.md",
}
SOURCES = {name: path for path, name in PAGES.items()}

LINK_PATH = re.compile(r"(?<=\]\()[\w./-]+(?=[#)])")  # The path in `[text](path#anchor)`. A URL does not match.


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add a page for each of the files. One that is not Markdown is shown as a listing."""
    for path, name in PAGES.items():
        text = path.read_text(encoding="utf-8")
        if path.suffix != ".md":
            text = f"# {path.name}\n\n```{path.suffix[1:]}\n{text}```\n"
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """Turn links to files of the repository into links to pages. MkDocs reports any that is left without a page."""
    docs = ROOT / "docs"
    source = SOURCES.get(page.file.src_uri, docs / page.file.src_uri)

    def page_for(link: re.Match[str]) -> str:
        target = (source.parent / link[0]).resolve()
        return target.name if target.parent == docs else PAGES.get(target, link[0])

    return LINK_PATH.sub(page_for, markdown)
