"""Installs slicecheck as a user would, and runs the demo: `installs.py wheel|sdist|git PYTHON_VERSION`.

The user is never root, every path has a space, and the install is read-only when it runs.
"""

import contextlib
import json
import os
import pwd
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import quote

from packages import CLONE, build

# Ours, and what they need in turn. A new name here is a new burden on everyone who only verifies.
BASE = {"slicecheck", "awscrt", "cbor2", "click", "cryptography", "jinja2", "joserfc", "msgspec"}
BASE |= {"cffi", "markupsafe", "pycparser"}
NOBODY = pwd.getpwnam("nobody")


class User:
    """Runs commands in a new home, with none of this checkout's settings."""

    def __init__(self, home: Path) -> None:
        self.home = home
        dropped = ("SLICECHECK_", "PYTHON", "XDG_", "VIRTUAL_ENV", "ZIG_")
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
        self.environment["HOME"] = str(home)
        self.identity = {}
        if os.geteuid() == 0:
            self.identity = {"user": NOBODY.pw_uid, "group": NOBODY.pw_gid, "extra_groups": []}
            subprocess.run(["chown", "-R", f"{NOBODY.pw_uid}:{NOBODY.pw_gid}", home], check=True)

    def run(self, *command: str | Path, exits: int = 0) -> str:
        done = subprocess.run(
            command, cwd=self.home, env=self.environment, capture_output=True, text=True, **self.identity
        )
        output = done.stdout + done.stderr
        require(done.returncode == exits, f"{command} exited with {done.returncode}:\n{output}")
        return output if exits else done.stdout

    def python(self, version: str) -> Path:
        """The first on PATH that this user can run, which one in root's home is not."""
        for folder in os.get_exec_path():
            program = Path(folder, f"python{version}")
            with contextlib.suppress(OSError, SystemExit):
                self.run(program, "-c", "import ensurepip")
                return program
        sys.exit(f"PATH has no python{version}, with its venv module, that a user who is not root can run")


def require(holds: object, otherwise: str) -> None:
    if not holds:
        sys.exit(otherwise)


def source(kind: str, home: Path) -> str:
    if kind == "git":
        subprocess.run(["git", "clone", "--quiet", "--bare", "--no-local", CLONE, home / "a.git"], check=True)
        # The pip of Debian 12 refuses a URL without a host.
        return f"git+file://localhost{quote(str(home))}/a.git"
    sdist, wheel = build(home / "dist")
    return {"sdist": sdist, "wheel": wheel}[kind].as_uri()


def check_base(user: User, tools: Path) -> None:
    listed = json.loads(user.run(tools / "pip", "list", "--format=json"))
    extra = {each["name"].lower() for each in listed} - BASE - {"pip", "setuptools"}
    require(not extra, f"the base install also has {sorted(extra)}")
    user.run(tools / "slicecheck", "doctor")
    user.run(tools / "slicecheck-guest", "--help")
    for command, name in {"demo": "attacks", "scan": "scan", "serve": "server"}.items():
        advice = user.run(tools / "slicecheck", command, exits=2)
        require(f"extra `{name}`" in advice, f"{command} does not name its extra: {advice}")


def check_demo(user: User, tools: Path) -> None:
    report = json.loads(user.run(tools / "slicecheck", "demo", "--out", "my demo", "--format=json"))
    others = [result for result in report["results"] if result["status"] != "pass"]
    require(not others, f"the demo left steps out: {others}")


def check_verify(user: User, tools: Path) -> None:
    verify = [tools / "slicecheck", "verify", "my demo/token.cbor", "--policy", "my demo/policy.toml"]
    user.run(*verify, "--nonce", (user.home / "my demo/nonce.hex").read_text().strip())
    user.run(*verify, "--nonce", "11" * 32, exits=1)


def main(kind: str, version: str) -> None:
    with tempfile.TemporaryDirectory(prefix="slicecheck install ") as folder:
        home = Path(folder)
        url, user = source(kind, home), User(home)
        python = user.python(version)
        for venv, requirement in {"base": "slicecheck", "all": "slicecheck[all]"}.items():
            user.run(python, "-m", "venv", venv)
            user.run(home / venv / "bin/pip", "install", "--no-compile", f"{requirement} @ {url}")
            user.run("chmod", "-R", "a-w", venv)
        check_base(user, home / "base/bin")
        check_demo(user, home / "all/bin")
        check_verify(user, home / "base/bin")
    print(f"{kind} on Python {version}: the base install verifies, and with every extra the demo passes")


if __name__ == "__main__":
    main(*sys.argv[1:])
