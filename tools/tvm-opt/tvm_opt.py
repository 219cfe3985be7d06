"""Runs passes of the installed TVM, or of your own in Python, on one function or module of a file, and prints it."""

import argparse
import ast
import importlib
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import tvm

DEFINITIONS = (ast.FunctionDef, ast.ClassDef)


def read(path: Path, entry: str | None) -> Any:
    """TVM parses one definition and no import, so the rest is blanked, and the lines keep their numbers."""
    lines = path.read_text(encoding="utf-8-sig").split("\n")
    nodes = ast.parse("\n".join(lines)).body
    names = [node.name for node in nodes if isinstance(node, DEFINITIONS)]
    name = entry or next(iter(names), "")
    if name not in names:
        sys.exit(f"{path} has no `{name}`; it has {', '.join(names) or 'no function'}")
    for node in nodes:
        if not isinstance(node, ast.Assign) and not (isinstance(node, DEFINITIONS) and node.name == name):
            first = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
            for number in range(first, (node.end_lineno or first) + 1):
                lines[number - 1] = ""
    program = tvm.script.from_source("\n".join(lines))
    return program if isinstance(program, tvm.IRModule) else tvm.IRModule({name: program})


def make_pass(written: str, places: list[ModuleType]) -> Any:
    """`written` is `Name` or `Name(arguments)`, where the arguments are literals."""
    node = ast.parse(written, mode="eval").body
    call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
    name = ast.unparse(call.func)
    make = next((getattr(place, name) for place in places if hasattr(place, name)), None)
    if make is None:
        sys.exit(f"there is no pass `{name}` in {', '.join(place.__name__ for place in places)}")
    keywords = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
    return make(*map(ast.literal_eval, call.args), **keywords)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--pass", dest="passes", action="append", default=[], metavar="PASS", help="may repeat")
    parser.add_argument("--entry", help="the function or module to take; without it, the first")
    parser.add_argument("--passes-from", action="append", default=[], metavar="MODULE", help="has passes of your own")
    args = parser.parse_args()
    places = [
        importlib.import_module(name) for name in [*args.passes_from, "tvm.tirx.transform", "tvm.s_tir.transform"]
    ]
    module = read(args.file, args.entry)
    for written in args.passes:
        module = make_pass(written, places)(module)
    print(module.script(show_meta=True))


if __name__ == "__main__":
    main()
