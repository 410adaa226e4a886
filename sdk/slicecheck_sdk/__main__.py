"""The guest's command, for shell scripts and an initramfs. It cannot use `cli`, which a guest lacks."""

import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from slicecheck_sdk import errors, evidence, system
from slicecheck_sdk.client import fetch_result
from slicecheck_sdk.line import Line
from slicecheck_sdk.literals import from_hex
from slicecheck_sdk.relay import Relay
from slicecheck_sdk.secrets import fetch_secret
from slicecheck_sdk.sources import find_source
from slicecheck_sdk.transport import ATTEMPTS, TIMEOUT, Transport

PROGRAM = "slicecheck-guest"
KEY_LIMIT_MIB = 1
FAILED, USAGE, NO_ANSWER, FORGED, INTERRUPTED = 1, 2, 3, 4, 130
_EXITS: dict[type[Exception], int] = {
    errors.RejectedError: FAILED,
    errors.LayoutError: FAILED,
    errors.UsageError: USAGE,
    errors.ForgedReplyError: FORGED,
}
_EXIT_HELP = "Exits 0 done, 1 rejected or mismatch, 2 bad usage, 3 unreachable or no evidence, 4 forged reply"


def _attest(args: Namespace) -> None:
    _refuse_terminal("evidence is binary")
    _write(evidence.attest(_nonce(args), key=_key(args), source=find_source(args.root)))


def _result(args: Namespace) -> None:
    nonce, key, limits = _nonce(args), _key(args), {"timeout": args.timeout, "attempts": args.attempts}
    print(fetch_result(_service(args), nonce, key=key, source=find_source(args.root), **limits))


def _secret(args: Namespace) -> None:
    _refuse_terminal("the host can read a guest's console")
    pin = system.pinned_verifier(args.root) if args.verifier is None else args.verifier
    limits = {"timeout": args.timeout, "attempts": args.attempts}
    _write(fetch_secret(_service(args), args.name, verifier=pin, source=find_source(args.root), **limits))


def _extend(args: Namespace) -> None:
    with os.fdopen(0, "rb") if args.file == "-" else Path(args.file).open("rb") as file:
        evidence.extend(args.register, file, source=find_source(args.root))


def _check(args: Namespace) -> None:
    attested = evidence.check_layout(root=args.root)
    cores, memory = (", ".join(map(str, items)) for items in (attested.cores, attested.memory))
    print(f"this guest sees what is attested: cores {cores}; memory {memory}")


def _relay(args: Namespace) -> None:
    for console in Relay(args.url).serve(args.line):
        for text in console.decode(errors="replace").splitlines():
            print(errors.printable(text.expandtabs()), flush=True)


def _nonce(args: Namespace) -> bytes:
    try:
        return from_hex(args.nonce)
    except ValueError as error:
        raise errors.UsageError("--nonce takes pairs of hex digits") from error


def _key(args: Namespace) -> bytes | None:
    if args.key is None:
        return None
    from slicecheck_sdk.typed_files import read_bytes  # A boot that fetches a secret needs no TOML parser.

    try:
        return read_bytes(Path(args.key), KEY_LIMIT_MIB)
    except ValueError as error:
        raise errors.UsageError(f"{args.key}: {error}") from error


def _service(args: Namespace) -> str | Transport:
    return str(args.url) if args.line is None else Line(args.line)


def _refuse_terminal(why: str) -> None:
    if sys.stdout.isatty():
        raise errors.UsageError(f"{why}: send the output to a pipe or a file")


def _write(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def _parser() -> ArgumentParser:
    parser = ArgumentParser(prog=PROGRAM, description="Attest from inside a guest.", epilog=_EXIT_HELP)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    attest, result, secret, extend, check, relay = (
        commands.add_parser(name, help=summary, description=summary, epilog=_EXIT_HELP)
        for name, summary in (
            ("attest", "Write evidence for a nonce."),
            ("result", "Print the verifier's signed result, for a relying party."),
            ("secret", "Attest to the pinned verifier, and write the secret's exact bytes."),
            ("extend", "Record a file's SHA-256 in a runtime register."),
            ("check", "Check that the cores and memory in use are those attested."),
            ("relay", "On the host: carry a guest's requests to the service, and print its console."),
        )
    )
    guests = {attest: _attest, result: _result, secret: _secret, extend: _extend, check: _check}
    for command, run in guests.items():
        command.set_defaults(run=run)
        command.add_argument("--root", type=Path, default=system.ROOT, help="holds dev, proc and sys (/)")
    for command in attest, result:
        command.add_argument("--nonce", required=True, metavar="HEX", help="8 to 64 bytes")
        command.add_argument("--key", metavar="FILE", help="bind this public key of the guest's own")
    for command in result, secret:
        route = command.add_mutually_exclusive_group(required=True)
        route.add_argument("--url", help="the service")
        route.add_argument("--line", metavar="DEVICE", help="a serial line that the host relays")
        command.add_argument("--timeout", type=float, default=TIMEOUT, help="seconds a request (%(default)g)")
        command.add_argument("--attempts", type=int, default=ATTEMPTS, help="if unreachable (%(default)s)")
    secret.add_argument("name")
    secret.add_argument("--verifier", metavar="FINGERPRINT", help=f"instead of the kernel's {system.PIN}=")
    extend.add_argument("register", type=int, help="0 to 3")
    extend.add_argument("file", help="- for standard input")
    relay.set_defaults(run=_relay)
    relay.add_argument("--url", required=True, help="the service")
    relay.add_argument("--line", required=True, type=Path, help="a serial device or a Unix socket")
    return parser


def main() -> int:
    args = _parser().parse_args()
    try:
        args.run(args)
    except (errors.SdkError, OSError) as error:
        print(f"{PROGRAM}: {error}", file=sys.stderr)
        return USAGE if getattr(error, "filename", None) else _EXITS.get(type(error), NO_ANSWER)
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0


if __name__ == "__main__":
    sys.exit(main())
