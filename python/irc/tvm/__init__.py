"""Runs irc's checks inside TVM: `with irc.tvm.watch(): ...`. It needs `apache-tvm`."""

from ._report import Finding, Summary
from ._watch import Watch, watch

__all__ = ["Finding", "Summary", "Watch", "watch"]
