"""A MkDocs hook that makes pages from the README, the public functions and the commands."""

import inspect
import re
import textwrap
from pathlib import Path

from mkdocs.structure.files import File

import narrowcast as nc
from narrowcast.cli import COMMANDS, declared
from narrowcast.cli.flags import flag
from narrowcast.cli.parser import Positional, Toggle
from narrowcast.cli.shared import READING

# Whatever the manual lists is promised to users, so these members and constructors stay out of it.
INNER = re.compile(
    r"DType\.(?!(min|max|eps|smallest_subnormal)$).*"
    r"|Comparison\.of_nothing|Layout\.place|Tensor\.coding"
)
NOT_CONSTRUCTED = {"Comparison", "DType", "Error", "Tensor"}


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
    opening = (
        "These come from `import narrowcast as nc`. `**reading` stands for the "
        "[options for reading](commands.md#options-for-reading), with `from_` for `--from`."
    )
    return "\n\n".join(["# Functions and classes", opening, *entries])


def entry(name, item, heading):
    parts = [f"{heading} {name}"]
    if callable(item) and name not in NOT_CONSTRUCTED:
        call = textwrap.fill(f"{name}{bare_signature(item)}", 100, subsequent_indent="    ")
        parts.append(f"```python\n{call}\n```")
    prose, mark, example = (inspect.getdoc(item) or "").partition(">>>")
    parts += [prose, f"```pycon\n{mark}{example}\n```" if example else ""]
    if inspect.isclass(item):
        parts += [
            entry(f"{name}.{key}", getattr(item, key), "###")
            for key, member in vars(item).items()
            if is_public(name, key) and is_documented_method(member)
        ]
    return "\n\n".join(filter(None, parts))


def is_public(owner, key):
    return not key.startswith("_") and not INNER.fullmatch(f"{owner}.{key}")


def is_documented_method(member):
    return (inspect.isroutine(member) or isinstance(member, property)) and member.__doc__


def bare_signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return inspect.Signature(bare)


def commands():
    opening = ["# Commands", "Each also takes `--json`, which prints its report as JSON."]
    closing = ["## Options for reading", option_table(READING)]
    return "\n\n".join([*opening, *map(command_entry, COMMANDS), *closing])


def command_entry(name):
    command = declared(name)
    places = [each.metavar for each in command.options if isinstance(each, Positional)]
    summary = f"{command.summary} In Python it is `nc.{command.function.__name__}`."
    options = command.options
    if all(each in options for each in READING):
        options = [each for each in options if each not in READING]
        summary += " It also takes the [options for reading](#options-for-reading)."
    summary += "".join(
        f" `{flag(view)}` prints the report as {view.upper()}." for view in command.views
    )
    usage = f"```console\n$ narrowcast {name} {' '.join(places)}\n```"
    return "\n\n".join([f"## {name}", usage, summary, option_table(options)])


def option_table(options):
    return "\n".join(["| Option | Meaning |", "|---|---|", *map(option_row, options)])


def option_row(option):
    words = [] if isinstance(option, Positional) else [flag(option.keyword)]
    spelling = f"`{' '.join([*words, option.metavar]).strip()}`"
    if isinstance(option, Toggle):
        spelling += f", `{flag('no_' + option.keyword)}`"
    meaning = option.help.replace("|", r"\|").replace("*", r"\*")
    return f"| {spelling} | {meaning} |"
