"""Follows a guide as it is written."""

import os
import re
import subprocess
import sys
from pathlib import Path

CLONE = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(\w+)(?: file=(\S+))?\n(.*?)^```", re.MULTILINE | re.DOTALL)


def follow(guide, folder, **variables):
    """Saves each file, runs each command, and finds each text in the last command's output.

    A block with a tag, such as `sh guest`, needs a setting of its own, and is passed over.
    """
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment, outputs = os.environ | {"PATH": path, "CLONE": str(CLONE)} | variables, []
    for language, name, text in BLOCK.findall(guide.read_text()):
        if name:
            (folder / name).write_text(text)
        elif language == "text":
            assert text.strip() in outputs[-1]
        elif language == "sh":
            for line in text.replace("\\\n", "").splitlines():
                done = subprocess.run(
                    line, shell=True, cwd=folder, env=environment, capture_output=True, text=True
                )
                expected = int(stated[1]) if (stated := re.search(r"# exits (\d)", line)) else 0
                assert done.returncode == expected, f"{line}\n{done.stdout}{done.stderr}"
                outputs.append(done.stdout)
    return outputs
