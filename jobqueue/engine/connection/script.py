"""Running Lua on a server: as a Redis function where that is possible, and else as a script."""

import hashlib
from collections.abc import Sequence
from typing import Any

from jobqueue.engine.connection.errors import Forbidden, Full, Refused, UnknownScript
from jobqueue.engine.connection.wire import Command, Wire


class Script:
    def __init__(self, lua: Sequence[str], function_flags: Sequence[str] | None = None) -> None:
        """`lua` defines `main(keys, arguments)`. Without `function_flags` it is only a script.

        It may come in parts. Scripts share most of theirs, so they are joined only to be sent.
        """
        self._lua = lua
        self.sha = hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()
        self._function = None if function_flags is None else f"jobqueue_{self.sha}"
        self._flags = function_flags or ()

    @property
    def source(self) -> str:
        return "".join([*self._lua, "\nreturn main(KEYS, ARGV)"])

    def command(self, arguments: Command, has_functions: bool) -> Command:
        """For a server that knows the code. `arguments` begin with the number of keys."""
        if self._function and has_functions:
            return "FCALL", self._function, *arguments
        return "EVALSHA", self.sha, *arguments

    def run(self, arguments: Command, before: Sequence[Command], wire: Wire, timeout: float) -> Any:
        """Sends the code if the server does not know it."""
        if not (self._function and wire.has_functions):
            return self._run_as_script(wire, arguments, before, timeout)
        call = ("FCALL", self._function, *arguments)
        # Redis 6.2 has no functions, some services and users are denied them, and a full Redis
        # loads none. A refusal for any other reason comes again for the script.
        try:
            try:
                return wire.ask(call, timeout, before)
            except UnknownScript:
                wire.ask(("FUNCTION", "LOAD", "REPLACE", self._library()), timeout)
                return wire.ask(call, timeout, before)
        except (Forbidden, Refused, Full, UnknownScript):
            reply = self._run_as_script(wire, arguments, before, timeout)
        wire.has_functions = False
        return reply

    def _run_as_script(
        self, wire: Wire, arguments: Command, before: Sequence[Command], timeout: float
    ) -> Any:
        try:
            return wire.ask(("EVALSHA", self.sha, *arguments), timeout, before)
        except UnknownScript:
            return wire.ask(("EVAL", self.source, *arguments), timeout, before)

    def _library(self) -> str:
        name, flags = self._function, ", ".join(map(repr, self._flags))
        settings = f"function_name = '{name}', callback = main, flags = {{{flags}}}"
        lua = "".join(self._lua)
        return f"#!lua name={name}{lua}\nredis.register_function({{{settings}}})"
