"""Write reference.md from the code: `python docs/make_reference.py`. A test fails when it is out of date."""

import inspect
import re
from pathlib import Path

import typer

import featurestore as fs
from featurestore import plugin
from featurestore.cli.app import app
from featurestore.datasets.dataset import Dataset

SHARED = ("--store", "--cache", "--help")
HEAD = """# Reference

Generated from the code. Every command also takes `--store` (a folder or `s3://bucket/prefix`; by default
`$FEATURESTORE_STORE`, or `data/store`) and `--cache` (`$FEATURESTORE_CACHE`, or `data/cache`).
`featurestore --install-completion` sets up your shell.
"""


def cell(text):
    return " ".join(text.split()).replace("|", "\\|")


def summary(doc):
    return cell((doc or "").partition("\n\n")[0])


def commands(group, words):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, [*words, name])
            continue
        yield f"\n### `{' '.join([*words, name])}`\n\n{summary(command.help)}"
        own = [parameter for parameter in command.params if parameter.opts[0] not in SHARED]
        yield from ["\n| | |\n|---|---|"] if own else []
        for parameter in own:
            option = parameter.opts[0] if parameter.opts[0].startswith("-") else parameter.name.upper()
            value = (
                f" {parameter.metavar}"
                if option.startswith("-") and parameter.metavar and not parameter.is_flag
                else ""
            )
            yield f"| `{cell(option + value)}` | {cell(parameter.help or '')} |"


def calls(prefix, owner, names):
    yield f"\n### `{prefix}`\n\n| | |\n|---|---|"
    for name in names:
        value = getattr(owner, name)
        if hasattr(value, "model_rebuild"):  # A Pydantic model shows its fields only once it has been built.
            value.model_rebuild()
        if inspect.isfunction(value) or (inspect.isclass(value) and not issubclass(value, Exception)):
            given = [p for p in inspect.signature(value).parameters.values() if p.name not in ("self", "progress")]
            bare = inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in given])
            yield f"| `{name}{cell(re.sub(r'<[^>]*>', '...', str(bare)))}` | {summary(value.__doc__)} |"


def page():
    lines = [HEAD, "## Commands", *commands(typer.main.get_command(app), ["featurestore"]), "\n## Python"]
    lines += calls("featurestore", fs, sorted(set(dir(fs)) - {"Options"}))
    lines += calls("featurestore.plugin", plugin, sorted(set(dir(plugin)) - set(dir(fs))))
    for kind in (fs.Snapshot, Dataset):
        lines += calls(kind.__name__, kind, [name for name in vars(kind) if not name.startswith("_")])
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(page())
