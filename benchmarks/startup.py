"""One token from the command line, against importing the libraries that it needs."""

import os
import sys
import tempfile
from pathlib import Path

from _timing import SLICECHECK, side_by_side

from slicecheck_verifier.policy.files import policy_text
from slicecheck_verifier.testing import NONCE, RealmAttester, SliceAttester

LIBRARIES = "import awscrt.crypto, cbor2, click, msgspec, tomllib"
GOAL = 1.5
ROUNDS = 31


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        # An installed package has bytecode.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = scratch
        commands = {"libraries": [sys.executable, "-c", LIBRARIES]}
        for name, attester in (("slice", SliceAttester()), ("cca", RealmAttester())):
            token, policy = Path(scratch, f"{name}.cbor"), Path(scratch, f"{name}.toml")
            token.write_bytes(attester.token())
            policy.write_text(policy_text(attester.policy()))
            commands[name] = [SLICECHECK, "verify", str(token), f"--policy={policy}", "--nonce", NONCE.hex()]
        times = side_by_side(commands, ROUNDS)
    for name, seconds in times.items():
        print(f"{name:10}{seconds * 1000:6.0f} ms  {seconds / times['libraries']:.2f}x  (goal {GOAL}x)")


if __name__ == "__main__":
    main()
