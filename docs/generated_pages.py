"""A MkDocs hook that makes pages from the README, the public functions and the commands."""

import inspect
import re
from pathlib import Path

from mkdocs.structure.files import File

import narrowcast as nc
from narrowcast.cli import COMMANDS, declared
from narrowcast.cli.flags import flag
from narrowcast.cli.parser import Positional


def on_files(files, config):
    pages = {"index.md": home(), "functions.md": functions(), "commands.md": commands()}
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown, **_):
    """A link to a file of the repository that is not part of the site becomes plain text."""
    return re.sub(r"\[([^]]+)]\((\.\./[^)]*|LICENSE|CHANGELOG\.md)\)", r"\1", markdown)


def home():
    readme = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
    return readme.replace("](docs/", "](")


def functions():
    entries = (entry(name, getattr(nc, name), "##") for name in sorted(nc.__all__, key=str.lower))
    return "\n\n".join(["# Functions and classes", "`import narrowcast as nc`", *entries])


def entry(name, item, heading):
    parts = [f"{heading} {name}"]
    if callable(item) and not (inspect.isclass(item) and issubclass(item, Exception)):
        parts.append(f"```python\n{name}{bare_signature(item)}\n```")
    prose, mark, example = (inspect.getdoc(item) or "").partition(">>>")
    parts += [prose, f"```pycon\n{mark}{example}\n```" if example else ""]
    if inspect.isclass(item):
        parts += [
            entry(f"{name}.{key}", getattr(item, key), "###")
            for key, member in vars(item).items()
            if not key.startswith("_") and is_documented_method(member)
        ]
    return "\n\n".join(filter(None, parts))


def is_documented_method(member):
    return (inspect.isroutine(member) or isinstance(member, property)) and member.__doc__


def bare_signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return inspect.Signature(bare)


def commands():
    return "\n\n".join(["# Commands", "Each also takes `--json`.", *map(command_entry, COMMANDS)])


def command_entry(name):
    command = declared(name)
    places = [each.metavar for each in command.options if isinstance(each, Positional)]
    rows = "\n".join(map(option_row, command.options))
    return (
        f"## {name}\n\n```console\n$ narrowcast {name} {' '.join(places)}\n```\n\n"
        f"{command.summary} In Python it is `nc.{command.function.__name__}`.\n\n"
        f"| Option | Meaning |\n|---|---|\n{rows}"
    )


def option_row(option):
    words = [] if isinstance(option, Positional) else [flag(option.keyword)]
    meaning = option.help.replace("|", r"\|").replace("*", r"\*")
    return f"| `{' '.join([*words, option.metavar]).strip()}` | {meaning} |"
