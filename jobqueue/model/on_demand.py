"""Modules of the standard library that are slow to import, and that many processes never use.

Import them from here, and they are loaded when one of their attributes is first read. An annotation
that names one must be in quotes.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["asyncio", "difflib", "json", "ssl", "stringprep", "tomllib"]


class OnDemand:
    """`importlib.util.LazyLoader` would also replace the app's module, and is not thread-safe."""

    __slots__ = ("__dict__", "_name")

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        module = import_module(self._name)
        self.__dict__ = vars(module)  # Later reads find their attribute without coming here.
        return getattr(module, attribute)


if TYPE_CHECKING:
    import asyncio
    import difflib
    import json
    import ssl
    import stringprep
    import tomllib
else:
    globals().update({name: OnDemand(name) for name in __all__})
