"""What MkDocs does to the pages, which are written to be read on a git host too.

The README and the changelog become pages, a source file that a page links to is copied in as text, and the comments
`<!-- commands -->` and `<!-- names of MODULE -->` are replaced with the reference that the code gives.
"""

import re
from importlib import import_module
from pathlib import Path

import typer
from mkdocs.structure.files import File
from typer.cli import get_docs_for_click

from featurestore.cli.app import app
from featurestore.lazy import exported

ROOT = Path(__file__).parents[1]
OUTSIDE_PAGES = {"README.md": "index.md", "CHANGELOG.md": "CHANGELOG.md"}
OUTSIDE_LINK = re.compile(r"(?<=\]\()\.\./([^)#]+)")


def on_files(files, config):
    for path, name in OUTSIDE_PAGES.items():
        text = re.sub(r"\]\((?!http|#|docs/)", "](../", (ROOT / path).read_text())
        files.append(File.generated(config, name, content=re.sub(r'(\]\(|src=")docs/', r"\1", text)))
    linked = {path for page in files.documentation_pages() for path in OUTSIDE_LINK.findall(page.content_string)}
    for path in sorted(linked - OUTSIDE_PAGES.keys()):
        files.append(File.generated(config, place_in_site(path), abs_src_path=str(ROOT / path)))
    return files


def on_page_markdown(markdown, **_):
    markdown = OUTSIDE_LINK.sub(lambda link: place_in_site(link[1]), markdown)
    markdown = re.sub(r"^(```\w+) file=(\S+)$", r'\1 title="\2"', markdown, flags=re.MULTILINE)
    markdown = re.sub(r"^```text\b.*", '```text title="Output"', markdown, flags=re.MULTILINE)
    # In a table's code, a git host needs `\|` for a bar, and MkDocs would show the backslash.
    markdown = re.sub(r"`[^`\n]+`", lambda code: code[0].replace(r"\|", "|"), markdown)
    markdown = re.sub("<!-- commands -->", lambda _: commands(), markdown)
    return re.sub(r"<!-- names of ([\w.]+) -->", lambda comment: names_of(comment[1]), markdown)


def place_in_site(path):
    return OUTSIDE_PAGES.get(path, f"source/{path}.txt")


def commands():
    """Typer's own description of every command."""
    root = typer.main.get_command(app)
    return get_docs_for_click(obj=root, ctx=typer.Context(root), name="featurestore", indent=1)


def names_of(module):
    """One mkdocstrings directive for each public name. The built-in pipelines lie in the top-level folder."""
    homes = exported(import_module(module).__file__)
    return "\n".join(
        f"::: {home.replace('featurestore.pipelines', 'pipelines')}.{name}\n    options: {{heading_level: 3}}\n"
        for name, home in sorted(homes.items(), key=lambda item: item[0].lower())
        if home != module and (module == "featurestore" or name not in dir(import_module("featurestore")))
    )
