"""A story says what happens in one run: the classes, the workers, and steps at given times.

It is plain data, so that the shrinker can leave out any part of it.
"""

from dataclasses import dataclass, field
from itertools import count
from random import Random

from simulation.feature import all_features

KEYS = ("x", "x", "y")
PRODUCERS = ("web1", "web2")
_OF_EVERY_STEP = ("do", "after", "on")
_SHARES_OF_TRAITS = (0.12, 0.2, 0.3, 0.45)
_ENOUGH_JOBS = 12
_PAUSES = (0, 0, 0.001, 0.01, 0.05, 0.2, 0.2, 0.5, 1, 2)


@dataclass
class Story:
    seed: int
    traits: list[str]
    """All that it may make use of."""
    setup: dict = field(default_factory=dict)
    classes: dict[str, dict] = field(default_factory=dict)
    """The options of each."""
    steps: list[dict] = field(default_factory=list)
    """Each has what to `do`, and the arguments for that. It comes so many seconds `after` the last
    one, or `on` the next start or end of a run."""

    def __str__(self):
        lines = [f"setup: {_arguments(self.setup)}"]
        lines += [f"class {name}: {_arguments(options)}" for name, options in self.classes.items()]
        for step in self.steps:
            when = f"next {step['on']}" if "on" in step else f"+{step.get('after', 0)} s"
            arguments = {name: value for name, value in step.items() if name not in _OF_EVERY_STEP}
            lines.append(f"{when:>10}  {step['do']}({_arguments(arguments)})")
        return "\n".join(lines)


def _arguments(values):
    return ", ".join(f"{name}={_show(value)}" for name, value in values.items())


def _show(value):
    if isinstance(value, list):
        return f"[{', '.join(map(_show, value))}]"
    if not isinstance(value, dict):
        return repr(value)
    name = f"{value['of']}#{value['n']}" if "n" in value else ""
    return f"{name}({_arguments({k: v for k, v in value.items() if k not in ('n', 'of')})})"


def has_trait(seed, trait):
    [feature] = (each for each in all_features() if trait in each.traits)
    share = _SHARES_OF_TRAITS[seed % len(_SHARES_OF_TRAITS)] * feature.popularity.get(trait, 1)
    return Random(f"{seed} {trait}").random() < share


class Author:
    """Writes the story of a seed, by asking each feature for its part.

    A story has only a few of all traits, and those often. So any two meet far more closely than
    they would if every story had a little of everything.

    Each trait and each feature has chance of its own. So a change to one feature's draws leaves the
    stories that lack its traits as they were.
    """

    def __init__(self, seed, always=(), never=()):
        self._chance = Random(seed)
        self._features = [feature() for feature in all_features()]
        self._chances = {each: Random(f"{seed} {type(each).__name__}") for each in self._features}
        traits = [
            trait
            for feature in self._features
            for trait in feature.traits
            if has_trait(seed, trait) or trait in always
        ]
        self.story = Story(seed, [trait for trait in traits if trait not in never])
        self.jobs = []
        self._numbers = count(1)

    def __getattr__(self, name):
        """It has the methods of `Random`, with the chance of whichever feature is drawing."""
        return getattr(self._chance, name)

    def _ask(self, feature, draw, *arguments):
        earlier, self._chance = self._chance, self._chances[feature]
        answer = getattr(feature, draw)(self, *arguments)
        self._chance = earlier
        return answer

    def _ask_all(self, draw, *arguments):
        return [self._ask(feature, draw, *arguments) for feature in self._features]

    def write(self):
        story = self.story
        self._ask_all("draw_setup", story.setup)
        for name in "ABC"[: self.choice((1, 2, 2, 3))]:
            story.classes[name] = self.class_options()
        self._ask_all("draw_after_classes", story.setup)
        self._write_steps()
        return story

    def _write_steps(self):
        actions = {
            action: feature
            for feature in self._features
            for action in feature.actions
            if action not in feature.traits or self.has(action)
        }
        weights = [feature.actions[action] for action, feature in actions.items()]
        for action in self.choices(list(actions), weights, k=self.randint(6, 22)):
            feature = actions[action]
            if action not in feature.adds_jobs:
                self._add_step(feature, action, self._timing(action))
                if self.random() < 0.2 and len(self.jobs) < 2 * _ENOUGH_JOBS:
                    # What an action or a fault leaves behind is soon tidied up.
                    self._add_step(actions["dispatch"], "dispatch", {"after": 0.05})
            elif len(self.jobs) < _ENOUGH_JOBS:
                self._add_step(feature, action, self._timing(action))

    def _add_step(self, feature, action, timing):
        draw = f"draw_{action.replace(' ', '_')}"
        if (arguments := self._ask(feature, draw) if hasattr(feature, draw) else {}) is None:
            return
        step = {"do": action, **arguments}
        first, *rest = *filter(None, self._ask_all("draw_prelude", step)), step
        self.story.steps += [timing | first, *rest]

    def _timing(self, action):
        """Steps at blind times would mostly find the workers idle."""
        if self.jobs and action != "dispatch" and self.random() < 0.4:
            return {"on": self.choice(("start", "start", "end"))}
        return {"after": self.choice(_PAUSES)}

    def has(self, trait):
        return trait in self.story.traits

    def wants(self, trait, chance=0.6):
        """Whether to use the trait at this place."""
        return self.has(trait) and self.random() < chance

    def class_options(self):
        options = {}
        self._ask_all("draw_options", options)
        for feature in self._features:
            feature.reconcile_options(options)
        return options

    def job(self, without=()):
        """A new job, or None if every class has one of the options `without`."""
        classes = self.story.classes
        if not (names := [name for name in classes if classes[name].keys().isdisjoint(without)]):
            return None
        job = {
            "n": next(self._numbers),
            "of": self.choice(names),
            "key": self.choice(KEYS),
        }
        if self.jobs and self.jobs[-1]["of"] in names and self.random() < 0.4:
            job |= {name: self.jobs[-1][name] for name in ("of", "key")}
        if takes := self.choice((0, 0, 0.02, 0.3, 0.7, 1.2)):
            job["takes"] = takes
        verbs = [
            verb
            for feature in self._features
            for verb in feature.verbs
            if self.has(verb) and feature.allows(verb, classes[job["of"]])
        ]
        if verbs and (times := self.choice((0, 0, 1, 1, 2, 3, 5))):
            job["does"] = self.choices(self.sample(verbs, min(2, len(verbs))), k=times)
        self._ask_all("draw_job", job)
        self.jobs.append(job)
        return job

    def dispatch_options(self):
        options = {}
        self._ask_all("draw_dispatch_options", options)
        return options

    def recent_job(self):
        """The number of one, or None."""
        return self.choice(self.jobs[-4:])["n"] if self.jobs else None

    def producer(self):
        return self.choice(PRODUCERS)
