"""`slicecheck completion`: the script that teaches a shell to complete our command lines."""

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.command()
@click.argument("shell", type=click.Choice(list(SHELLS)))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print a script that completes commands, options, targets, attacks and mutants.

    \b
    Example:
      slicecheck completion bash > ~/.local/share/bash-completion/completions/slicecheck
      slicecheck completion zsh > ~/.zfunc/_slicecheck
      slicecheck completion fish > ~/.config/fish/completions/slicecheck.fish
    """
    click.echo(SHELLS[shell](context.find_root().command, {}, "slicecheck", "_SLICECHECK_COMPLETE").source())
