"""Reads, checks, transforms, compiles and runs Apache TVM's TVMScript and Relay."""

import importlib
import os
from types import ModuleType
from typing import TYPE_CHECKING

from . import _irc
from ._compare import Comparison, compare
from ._diagnostics import Diagnostic, Error, InternalError, Label
from ._executable import Executable, Parameter, load
from ._irc import Tensor
from ._module import Module, Source, check, parse

__all__ = [
    "Comparison",
    "Diagnostic",
    "Error",
    "Executable",
    "InternalError",
    "Label",
    "Module",
    "Parameter",
    "Source",
    "Tensor",
    "check",
    "compare",
    "load",
    "parse",
]
__version__ = _irc.VERSION

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_irc.forget_threads)

if TYPE_CHECKING:
    from . import tvm as tvm
else:

    def __getattr__(name: str) -> ModuleType:
        # Importing TVM takes a second, and it need not be installed.
        if name == "tvm":
            return importlib.import_module("irc.tvm")
        raise AttributeError(f"module 'irc' has no attribute {name!r}")
