"""What the stories have reached, and what they never have."""

from collections import Counter
from itertools import combinations

from jobqueue import State
from jobqueue.model.failure import Reason
from simulation.feature import all_features


class Coverage:
    def __init__(self):
        self._reached = Counter()

    def add(self, outcome):
        self._reached.update(outcome.reached)

    def __str__(self):
        features = all_features()
        options = sorted(option for feature in features for option in feature.options)
        apart = {frozenset(pair) for feature in features for pair in feature.never_together}
        pairs = [pair for pair in combinations(options, 2) if frozenset(pair) not in apart]
        possible = {
            "state": [str(state) for state in State],
            "wait": [wait for feature in features for wait in feature.waits],
            "reason for failing": [str(reason) for reason in Reason],
            "action": [action for feature in features for action in feature.actions],
            "pair of options": [" + ".join(pair) for pair in pairs],
        }
        return "\n".join(self._line(kind, names) for kind, names in possible.items())

    def _line(self, kind, names):
        stories = {name: self._reached[kind, name] for name in names}
        missed = [name for name in names if not stories[name]]
        line = f"{kind:19} {len(names) - len(missed)} of {len(names)}"
        if not missed:
            rarest = min(names, key=stories.get)
            return f"{line}; the rarest is {rarest}, in {stories[rarest]} stories"
        more = f" and {len(missed) - 12} more" if len(missed) > 12 else ""
        return f"{line}; never reached: {', '.join(missed[:12])}{more}"
