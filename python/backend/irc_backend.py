"""Builds the wheel. maturin makes either an extension or programs, so this adds the programs to its extension.

It takes two settings, as in `pip wheel . -C llvm=off`: `llvm`, and `cargo-args` for both of Cargo's builds.
"""

import base64
import hashlib
import json
import os
import shlex
import shutil
import stat
import subprocess
import tempfile
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path

import maturin
from maturin import build_sdist, prepare_metadata_for_build_editable, prepare_metadata_for_build_wheel

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]

Settings = Mapping[str, str]

# maturin would warn that pip does not use it, but pip does, through this file.
os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"

NO_LLVM = """irc's wheel has LLVM 19 in it, and `llvm-config-19` was not found. On Debian:
    sudo apt install llvm-19-dev libpolly-19-dev libzstd-dev zlib1g-dev libxml2-dev g++
If it is elsewhere, set LLVM_SYS_191_PREFIX. To do without code for CPUs, give pip `-C llvm=off`."""


def has_llvm() -> bool:
    """Says early what the build of llvm-sys would say only after minutes."""
    if "LLVM_SYS_191_PREFIX" in os.environ or any(map(shutil.which, ["llvm-config-19", "llvm19-config"])):
        return True
    plain = shutil.which("llvm-config")
    return plain is not None and subprocess.check_output([plain, "--version"], text=True).startswith("19.")


def cargo_args(settings: Settings) -> list[str]:
    if shutil.which("cargo") is None:
        raise SystemExit("building irc needs Rust 1.95 or later, and `cargo` was not found")
    llvm, args = settings.get("llvm", "on"), shlex.split(settings.get("cargo-args", ""))
    if llvm not in ("on", "off"):
        raise SystemExit(f"the setting `llvm` is `on` or `off`, and not `{llvm}`")
    if llvm == "on" and not has_llvm():
        raise SystemExit(NO_LLVM)
    has_profile = any(arg == "--release" or arg.startswith("--profile") for arg in args)
    return args + ([] if has_profile else ["--profile", "release"]) + (["--features", "llvm"] if llvm == "on" else [])


def build_programs(args: list[str]) -> list[Path]:
    # With the extension's package named too, the library gets the features that it will need, and is compiled once.
    command = ["cargo", "build", "--locked", "--bins", "-p", "irc-toolchain", "-p", "irc-python", *args]
    lines = subprocess.check_output([*command, "--message-format=json-render-diagnostics"], text=True).splitlines()
    return [Path(path) for line in lines if (path := json.loads(line).get("executable"))]


def add_programs(wheel: Path, programs: list[Path], output: Path) -> None:
    with zipfile.ZipFile(wheel) as old, zipfile.ZipFile(output, "w") as new:
        (record,) = [entry for entry in old.infolist() if entry.filename.endswith(".dist-info/RECORD")]
        for entry in old.infolist():
            if entry is not record:
                new.writestr(entry, old.read(entry), zipfile.ZIP_DEFLATED)
        listing = old.read(record).decode()
        for program in programs:
            name = record.filename.replace(".dist-info/RECORD", f".data/scripts/{program.name}")
            entry, contents = zipfile.ZipInfo(name, record.date_time), program.read_bytes()
            entry.external_attr = (stat.S_IFREG | 0o755) << 16
            new.writestr(entry, contents, zipfile.ZIP_DEFLATED)
            digest = base64.urlsafe_b64encode(hashlib.sha256(contents).digest()).rstrip(b"=").decode()
            listing = f"{name},sha256={digest},{len(contents)}\n{listing}"
        new.writestr(record, listing, zipfile.ZIP_DEFLATED)


def build(hook: Callable[[str, Settings, str | None], str], folder: str, given: Settings, metadata: str | None) -> str:
    args = cargo_args(given)
    programs = build_programs(args)
    with tempfile.TemporaryDirectory() as scratch:
        name = hook(scratch, {"build-args": shlex.join([*args, "--compression-method", "stored"])}, metadata)
        add_programs(Path(scratch, name), programs, Path(folder, name))
    return name


def build_wheel(
    wheel_directory: str, config_settings: Settings | None = None, metadata_directory: str | None = None
) -> str:
    return build(maturin.build_wheel, wheel_directory, config_settings or {}, metadata_directory)


def build_editable(
    wheel_directory: str, config_settings: Settings | None = None, metadata_directory: str | None = None
) -> str:
    return build(maturin.build_editable, wheel_directory, config_settings or {}, metadata_directory)
