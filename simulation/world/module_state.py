"""Puts the globals of jobqueue's modules back as they were before the first story.

Caches of functions stay, since what they return does not depend on what has been called before.
"""

import sys
from collections import defaultdict
from copy import copy
from weakref import WeakKeyDictionary

_CONTAINERS = (dict, defaultdict, list, set, WeakKeyDictionary)


class ModuleState:
    def __init__(self):
        self._contents = {}
        for name, module in list(sys.modules.items()):
            if name.startswith("jobqueue."):
                self._remember(vars(module))

    def restore(self):
        for container, content in self._contents.values():
            if isinstance(container, list):
                container[:] = content
                continue
            # To clear a module's globals would undo Python's optimising of its code.
            if not isinstance(container, dict) or container.keys() != content.keys():
                container.clear()
            container.update(content)

    def _remember(self, container):
        if type(container) not in _CONTAINERS or id(container) in self._contents:
            return
        self._contents[id(container)] = container, copy(container)
        if isinstance(container, dict):
            for name, value in container.items():
                if name != "__builtins__":
                    self._remember(value)
