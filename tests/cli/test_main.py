"""Whatever goes wrong, the user gets one line and an exit code that cannot be mistaken for a verdict."""

import os
import subprocess
import sys

import pytest

from slicecheck.main import COMMANDS

# The real entry point, around a command that runs one statement.
PROGRAM = """
import click, os, signal, sys, time
from slicecheck import main
from slicecheck.commands import doctor
from slicecheck_attacks.errors import *
from slicecheck_verifier.errors import *
# Compiled, since Python 3.13 ends by SIGINT once an interrupt has left exec of a string.
statement = compile(sys.argv.pop(), "test", "exec")
doctor.command = click.Command("doctor", callback=lambda: exec(statement))
main.main()
"""


def run_statement(statement, **env):
    command = [sys.executable, "-c", PROGRAM, "doctor", statement]
    return subprocess.run(command, capture_output=True, text=True, env=env, timeout=60)


@pytest.mark.parametrize(
    ("statement", "code", "message"),
    [
        ("raise VerifierError('bad policy')", 2, "bad policy"),
        ("raise TargetError('bad target')", 2, "bad target"),
        ("open('/no/such/file')", 2, "/no/such/file: No such file or directory"),
        ("raise BuildError('no compiler')", 3, "no compiler"),
        ("raise MachineError('hung')", 3, "hung"),
        ("raise MachineError('a\\nb\\x1b[2J')", 3, "a\\nb\\x1b[2J"),
        ("raise BrokenPipeError(32, 'Broken pipe')", 3, "Broken pipe"),
        ("raise EOFError", 3, "internal error: EOFError"),
        ("1 / 0", 3, "internal error: ZeroDivisionError"),
        ("raise KeyboardInterrupt", 130, "interrupted"),
    ],
)
def test_an_error_is_one_line_and_its_code(statement, code, message):
    done = run_statement(statement)
    [line] = done.stderr.strip().splitlines()
    assert (done.returncode, done.stdout) == (code, "")
    assert line.startswith("slicecheck: ")
    assert message in line


def test_sigterm_unwinds_so_that_emulators_are_stopped():
    done = run_statement("try: os.kill(os.getpid(), signal.SIGTERM); time.sleep(30)\nfinally: print('clean')")
    assert (done.returncode, done.stdout) == (130, "clean\n")


def test_a_traceback_is_there_for_the_asking():
    assert "Traceback" in run_statement("1 / 0", SLICECHECK_DEBUG="1").stderr


def test_a_reader_that_has_gone_is_not_a_verdict():
    read_end, write_end = os.pipe()
    os.close(read_end)
    command = [sys.executable, "-m", "slicecheck", "doctor"]
    done = subprocess.run(command, stdout=write_end, stderr=subprocess.PIPE, text=True)
    os.close(write_end)
    assert (done.returncode, done.stderr) == (3, "slicecheck: [Errno 32] Broken pipe\n")


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["frobnicate"], "frobnicate"),
        (["--frobnicate"], "--frobnicate"),
        (["doctor", "--format", "yaml"], "yaml"),
        (["doctor", "--output", "/no/such/report.json"], "/no/such does not exist"),
        (["doctor", "--output", "/"], "is a directory"),
    ],
)
def test_bad_usage(slicecheck, args, cause):
    done = slicecheck(*args)
    [line] = done.stderr.splitlines()
    assert done.returncode == 2
    assert cause in line


def test_no_arguments_lists_the_commands_and_is_not_a_pass(slicecheck):
    done = slicecheck()
    assert done.returncode == 2
    assert all(f"\n  {name} " in done.stderr for name in COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_listed_command_exists(slicecheck, name):
    done = slicecheck(name, "--help")
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(f"Usage: slicecheck {name}")
