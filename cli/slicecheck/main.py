"""The entry point: finds the command, and turns any error into one line and an exit code."""

import importlib
import os
import signal
import sys
from typing import NamedTuple, NoReturn

import click
from click.shell_completion import CompletionItem

from slicecheck import exits
from slicecheck.extras import install_advice, missing_modules
from slicecheck.report import earlier
from slicecheck.report.escaping import printable


class Entry(NamedTuple):
    summary: str
    extra: str | None = None


COMMANDS = {
    "demo": Entry("Attest a slice, verify it, attack it on QEMU, and scan its firmware.", "attacks"),
    "doctor": Entry("Say what is installed and how to get the rest."),
    "inspect": Entry("Show what a piece of evidence claims."),
    "measure": Entry("Compute reference values from a build's files."),
    "policy": Entry("Write a policy."),
    "publish": Entry("Sign device keys and firmware measurements as a CoRIM."),
    "verify": Entry("Check evidence against a policy."),
    "serve": Entry("Appraise evidence and release secrets over HTTP.", "server"),
    "secret": Entry("Manage the secrets that the service releases.", "server"),
    "identity": Entry("Print the service's fingerprint, which guests pin.", "server"),
    "key": Entry("Show or rotate the keys that sign the service's results.", "server"),
    "audit": Entry("List the service's decisions.", "server"),
    "target": Entry("Write a target file from a device tree.", "attacks"),
    "targets": Entry("List the built-in targets.", "attacks"),
    "build": Entry("Build a target's firmware.", "attacks"),
    "agent": Entry("Export the agent for your own boot image.", "attacks"),
    "attack": Entry("Attack a target from inside its domains.", "attacks"),
    "replay": Entry("Bring a saved breach about again.", "attacks"),
    "scan": Entry("Look for speculation gadgets in ELF files.", "scan"),
    "gate": Entry("Run every check that slicecheck.toml lists, for one exit code."),
    "report": Entry("Merge JSON reports, and write them in any format."),
    "completion": Entry("Print a completion script for bash, zsh or fish."),
}


class LazyGroup(click.Group):
    """Imports `commands/NAME.py` only to run NAME, so that each command starts quickly."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        extra = COMMANDS[cmd_name].extra
        if extra and missing_modules(extra):
            if ctx.resilient_parsing:  # The shell is completing, and has no place for an error.
                return click.Command(cmd_name)
            raise exits.UsageError(f"`{cmd_name}` needs the extra `{extra}`: {install_advice(extra)}")
        command: click.Command = importlib.import_module(f"slicecheck.commands.{cmd_name}").command
        if (
            ctx.resilient_parsing
            and (extra == "attacks" or cmd_name == "gate")
            and not missing_modules("attacks")
        ):
            importlib.import_module("slicecheck.completion").attach(command)
        return command

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        names = (name for name in COMMANDS if name.startswith(incomplete))
        commands = [CompletionItem(name, help=COMMANDS[name].summary) for name in names]
        return commands + click.Command.shell_complete(self, ctx, incomplete)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if not ctx.resilient_parsing:
            earlier.discard(args[0], args[1:])
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except (BrokenPipeError, EOFError) as error:
            # click would exit with 1, which is a verdict, or take it for Ctrl-C.
            _stop_for(error)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, entry.summary) for name, entry in COMMANDS.items()])


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="slicecheck")
def cli() -> None:
    """Verify a slice's evidence, test that a platform confines a hostile slice, and scan for gadgets.

    Exit codes: 0 all passed, 1 something failed, 2 bad usage, 3 inconclusive or nothing ran.

    \b
    Example:
      slicecheck demo --out demo
    """


def _stop(code: exits.Exit, message: str) -> NoReturn:
    try:
        click.echo(f"slicecheck: {printable(message)}", err=True)
        sys.stdout.flush()
    except OSError:
        # Nobody is reading. Python would flush again as it ends, and replace our code with 120.
        sys.stdout = sys.stderr = None
    sys.exit(code)


def _stop_for(error: Exception) -> NoReturn:
    if os.environ.get("SLICECHECK_DEBUG"):
        raise error
    _stop(*exits.for_error(error))


def main() -> NoReturn:
    # A CI runner cancels with SIGTERM; unwinding as for Ctrl-C stops the emulators.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(cli.main(prog_name="slicecheck", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(exits.Exit.USAGE)
    except click.ClickException as error:
        _stop(exits.Exit.USAGE, " ".join(error.format_message().split()))
    except (click.Abort, KeyboardInterrupt):
        _stop(exits.Exit.INTERRUPTED, "interrupted")
    except Exception as error:
        _stop_for(error)
