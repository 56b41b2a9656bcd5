"""MkDocs hooks that add files outside docs/ as pages, so that a link works in a checkout and on the site."""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

_ROOT = Path(__file__).parents[1]
# By path in the checkout.
_PAGES = {
    **{"README.md": "index.md", "CHANGELOG.md": "changelog.md", "CONTRIBUTING.md": "contributing.md"},
    **{f"examples/{path.name}": f"examples/{path.stem}.md" for path in _ROOT.glob("examples/*.py")},
    "LICENSE": "LICENSE.txt",
}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add `_PAGES`. An example's title is its docstring up to the colon."""
    for path, uri in _PAGES.items():
        content = (_ROOT / path).read_text(encoding="utf-8")
        if path.endswith(".py"):
            title = content.removeprefix('"""').partition(":")[0]
            content = f"# {title}\n\nRun it with `python {path}`.\n\n```python\n{content}```\n"
        files.append(File.generated(config, uri, content=content))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """Convert each relative link from the checkout's layout to the site's."""
    uri = page.file.src_uri
    path = next((path for path, page_uri in _PAGES.items() if page_uri == uri), f"docs/{uri}")

    def convert_link(match: re.Match[str]) -> str:
        target = posixpath.normpath(posixpath.join(posixpath.dirname(path), match[0]))
        return posixpath.relpath(_PAGES.get(target, target.removeprefix("docs/")), posixpath.dirname(uri))

    return re.sub(r"(?<=\]\()(?!https?:)[^)#\s]+", convert_link, markdown)
