"""Runs the `console` blocks of pages of the docs, in a copy of the folders that they use.

In such a block a line that starts with `$ ` is a command. The lines after it must be in its output, in that order, and
`...` stands for any text. A command must succeed, unless the page shows that it says `FAILED` or gives an error.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

FOLDERS = ["examples", "tools"]


def run_page(page: Path, irc: Path) -> None:
    blocks = re.findall(r"^```console\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)
    steps = re.split(r"^\$ ", "".join(blocks), flags=re.MULTILINE)[1:]
    if not steps:
        sys.exit(f"{page} has no command")
    environment = {**os.environ, "PATH": f"{irc.parent}{os.pathsep}{os.environ['PATH']}"}
    with tempfile.TemporaryDirectory() as root:
        for name in FOLDERS:
            shutil.copytree(name, Path(root) / name)
        folder = Path(root)
        for step in steps:
            command, *shown = step.splitlines()
            print(f"{page}: {command}")
            if command.startswith("cd "):
                folder /= command.removeprefix("cd ")
                continue
            shell = ["bash", "-c", f"({command}) 2>&1"]
            done = subprocess.run(shell, cwd=folder, env=environment, capture_output=True, text=True, check=False)
            must_fail = any(line.startswith(("FAILED", "error")) for line in shown)
            pattern = ".*?".join(re.escape(part.strip()) for line in shown for part in line.split("..."))
            if (done.returncode != 0) != must_fail or not re.search(pattern, done.stdout, re.DOTALL):
                sys.exit(f"The status is {done.returncode}, and the output is:\n{done.stdout}")


if __name__ == "__main__":
    for argument in sys.argv[2:]:
        run_page(Path(argument), Path(sys.argv[1]).resolve())
