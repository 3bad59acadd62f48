"""Importing gymnax without the plotting libraries that only its `render` methods use: they take seconds."""

import importlib
import sys
from types import ModuleType
from typing import Any

_DEFERRED = ("matplotlib.pyplot", "seaborn")


def import_gymnax() -> Any:
    """gymnax's modules keep stand-ins, which import the real thing on first use. No other module gets one."""
    waiting = [] if "gymnax" in sys.modules else [name for name in _DEFERRED if name not in sys.modules]
    stand_ins = [_StandIn(name) for name in waiting]
    sys.modules.update(zip(waiting, stand_ins, strict=True))
    try:
        return importlib.import_module("gymnax")
    finally:
        for stand_in in stand_ins:
            _withdraw(stand_in)


class _StandIn(ModuleType):
    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):  # such as `__file__`, which `inspect` asks of every module
            raise AttributeError(attribute)
        _withdraw(self)
        return getattr(importlib.import_module(self.__name__), attribute)


def _withdraw(stand_in: ModuleType) -> None:
    if sys.modules.get(stand_in.__name__) is stand_in:
        del sys.modules[stand_in.__name__]
