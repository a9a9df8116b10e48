"""The command line is a second spelling of the Python functions, and nothing more."""

import ast
import re
import typing
from pathlib import Path

import numpy as np
import pytest

import narrowcast as nc
from narrowcast.advice import spelled_by
from narrowcast.cli import COMMANDS, declared
from narrowcast.cli.flags import FlagSpelling
from tests.cli.running import run

SOURCE = Path(nc.__file__).parent


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", np.arange(640, dtype=np.float32).reshape(80, 8))


def keywords_of(command):
    for name, parameter in command.parameters.items():
        if parameter.kind is not parameter.VAR_KEYWORD:
            yield name
            continue
        annotation = parameter.annotation
        if isinstance(annotation, str):
            annotation = eval(annotation, command.function.__globals__)
        (record,) = typing.get_args(annotation)
        yield from record.__annotations__


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_has_a_public_function_with_a_keyword_for_each_flag(name):
    command = declared(name)
    assert getattr(nc, command.function.__name__) is command.function
    assert {each.keyword for each in command.options} == set(keywords_of(command)) - {"progress"}


@pytest.mark.parametrize(
    ("line", "call"),
    [
        ("info a.npy --stats", lambda: nc.info("a.npy", stats=True)),
        ("survey a.npy --metric dot", lambda: nc.survey("a.npy", metric="dot")),
        ("compare a.npy a.npy --rows :9", lambda: nc.compare_files("a.npy", "a.npy", rows=":9")),
    ],
)
def test_a_command_prints_the_record_that_its_function_returns(capsys, line, call):
    with spelled_by(FlagSpelling()):
        record = call()
    assert run(capsys, line) == (0, f"{record}\n")


def test_each_front_door_spells_the_advice_of_one_error(capsys):
    Path("x.raw").write_bytes(bytes(8))
    assert "--from" in run(capsys, "convert x.raw y.npy")[1]
    for call, advice in [
        (lambda: nc.load("x.raw"), "dtype="),
        (lambda: nc.info("x.raw"), "from_="),
    ]:
        with pytest.raises(nc.Error, match=advice) as refusal:
            call()
        assert "--" not in str(refusal.value)


def test_flags_may_stand_among_the_arguments(capsys):
    status, found = run(capsys, "testcase case --dtype int8 1 8 --seed 3 12 12 3 3 16 --json")
    assert (status, found["output_shape"], found["seed"]) == (0, [1, 10, 10, 16], 3)


@pytest.mark.parametrize(
    "line",
    [
        "compare a.npy a.npy --overwrite",
        "survey a.npy --overwrite",
        "random x.fbin --shape 2,2 --name base",
    ],
)
def test_a_flag_that_could_not_act_is_refused(capsys, line):
    status, printed = run(capsys, line)
    assert status == 2
    assert re.findall(r"--\w+", line)[-1] in printed


def messages_in(path):
    tree = ast.parse(path.read_text(encoding="utf-8"))
    docstrings = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    constants = (node for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return [
        each.value for each in constants if type(each.value) is str and id(each) not in docstrings
    ]


def test_only_the_command_line_spells_a_flag():
    paths = [path for path in SOURCE.rglob("*.py") if path.parent.name != "cli"]
    flags = [text for path in paths for text in messages_in(path) if re.search("--[a-z]", text)]
    assert flags == []
