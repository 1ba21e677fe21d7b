"""Leaves out of a failing story all that it can do without."""

from copy import deepcopy

_NEEDED = ("do", "n", "of")
_MOST_PLAYS = 600


def shrink(runner, story, outcome):
    """Returns the smallest story found that breaks the same rule, and its outcome."""
    plays, has_shrunk = 0, True
    while has_shrunk and plays < _MOST_PLAYS:
        has_shrunk, position = False, 0
        while position < len(paths := _paths(story)) and plays < _MOST_PLAYS:
            smaller = _without(story, paths[position])
            played, plays = runner.play(smaller), plays + 1
            if played.rule == outcome.rule:
                story, outcome, has_shrunk = smaller, played, True
            else:
                position += 1
    return story, outcome


def _paths(story):
    """To each part that could go, whole steps before their details."""
    level = [((name,), getattr(story, name)) for name in ("steps", "setup", "classes")]
    paths = []
    while level:
        level = [((*path, key), value[key]) for path, value in level for key in _keys(value)]
        paths += [path for path, _ in level if path[-1] not in _NEEDED]
    return paths


def _keys(value):
    """A list's last item comes first, so that removing it moves none that is yet to be tried."""
    if isinstance(value, list):
        return range(len(value))[::-1]
    return list(value) if isinstance(value, dict) else ()


def _without(story, path):
    smaller = deepcopy(story)
    name, *inner, last = path
    parent = getattr(smaller, name)
    for key in inner:
        parent = parent[key]
    removed = parent.pop(last)
    if parent is smaller.steps and last < len(parent) and removed.get("after"):
        parent[last]["after"] = round(parent[last].get("after", 0) + removed["after"], 3)
    return smaller
