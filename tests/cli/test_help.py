"""`--version`, the example in every `--help`, and completion in real shells."""

import os
import re
import shlex
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import click
import pytest

import required
from slicecheck.main import COMMANDS, cli

TOOLS = Path(sys.executable).parent


def walk(words):
    """The command that the words name, its path, and the words left over."""
    command, path = cli, []
    while isinstance(command, click.Group) and words:
        inner = command.get_command(click.Context(command), words[0])
        assert inner, words
        command, path, words = inner, [*path, words[0]], words[1:]
    return command, path, words


def family_of(path):
    command, *_ = walk(path)
    yield path, command
    if path and isinstance(command, click.Group):
        for name in command.commands:
            yield from family_of([*path, name])


def parse(example):
    """Gives the path of the example's command. Files need not exist, but options and choices must."""
    command, path, words = walk(shlex.split(re.split(r" (?:>>?|<|\||#) ", example)[0])[1:])
    context = click.Context(command)
    given, spare, _ = command.make_parser(context).parse_args(words)
    assert not spare, example
    assert not isinstance(command, click.Group), example
    for parameter in command.params:
        value = given.get(parameter.name)
        values = [
            each for each in (value if isinstance(value, list | tuple) else [value]) if isinstance(each, str)
        ]
        assert values or not parameter.required, f"{example} lacks {parameter.name}"
        if isinstance(parameter.type, click.Choice | click.types.IntParamType | click.IntRange):
            for each in values:
                parameter.type.convert(each, parameter, context)
    return path


@pytest.mark.parametrize("name", [None, *COMMANDS])
def test_every_help_has_an_example_that_parses(name):
    for path, command in family_of([name] if name else []):
        shown = command.get_help(click.Context(command)).replace("\\\n", " ")
        examples = re.findall(r"^ +(slicecheck .*)", shown.partition("Example")[2], re.MULTILINE)
        assert any(named[: len(path)] == path for named in list(map(parse, examples))), path


@pytest.mark.parametrize(
    "example", ["attack", "attack x --bogus", "attack x y", "attack x --random 0", "key", "doctor --format x"]
)
def test_a_wrong_example_would_be_noticed(example):
    with pytest.raises((AssertionError, click.UsageError)):
        parse(f"slicecheck {example}")


def test_version(slicecheck):
    done = slicecheck("--version")
    assert (done.returncode, done.stdout.split()[-1]) == (0, version("slicecheck"))


# Each prints what the shell would offer for the line in $LINE. zsh offers only inside its line editor,
# so there the two builtins that take the offers print them.
SHELLS = {
    "bash": """eval "$(slicecheck completion bash)"; read -ra COMP_WORDS <<<"$LINE"
        [[ $LINE != *' ' ]] || COMP_WORDS+=(''); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        $(complete -p slicecheck | grep -o '_slicecheck\\w*') slicecheck
        printf '%s\\n' "${COMPREPLY[@]}" """,
    "zsh": """compdef() { completer=$1 }; compadd() { print -l ${(P)@[-1]} }
        _describe() { print -l ${(P)3} }
        eval "$(slicecheck completion zsh)"; words=("${(@s: :)LINE}"); CURRENT=$#words; $completer; true""",
    "fish": 'slicecheck completion fish | source; complete --do-complete "$LINE"',
}


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("att", {"attack"}),
        ("attack core-s", {"core-slicing"}),
        ("gate --init core-s", {"core-slicing"}),
        ("attack core-slicing --only pmp.foreign-l", {"pmp.foreign-load"}),
        ("build tf-a --mutant r", {"realm-memory-open", "root-memory-open"}),
    ],
)
def test_completion(shell, line, offered, tmp_path):
    env = {"PATH": f"{TOOLS}:{os.environ['PATH']}", "HOME": str(tmp_path), "LINE": f"slicecheck {line}"}
    command = [required.program(shell), "-c", SHELLS[shell]]
    done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert {re.split(r"[:\t]", each)[0] for each in done.stdout.splitlines()} == offered, done.stderr


def complete(line, folder, before="pass"):
    words = f"slicecheck {line}"
    env = {"_SLICECHECK_COMPLETE": "bash_complete", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
    command = [sys.executable, "-c", f"import sys; {before}; from slicecheck.main import main; main()"]
    done = subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_completion_in_a_base_install(tmp_path):
    base = "sys.modules.update(dict.fromkeys(['ziglang', 'unidiff', 'platformdirs', 'pypcode', 'uvicorn']))"
    assert complete("", tmp_path, base) == [f"plain,{name}" for name in COMMANDS]
    assert complete("verify --pol", tmp_path, base) == ["plain,--policy"]
    assert complete("attack co", tmp_path, base) == []
    assert complete("gate --init co", tmp_path, base) == []


def test_completion_falls_back_to_files_and_offers_no_shell_syntax(tmp_path):
    (tmp_path / "mine.toml").write_text("not a target")
    (tmp_path / "mine$(id).toml").touch()
    assert complete("attack min", tmp_path) == ["plain,mine.toml"]
    assert complete("attack mine.toml --mutant pat", tmp_path) == ["file,pat"]
