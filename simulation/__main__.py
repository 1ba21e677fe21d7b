"""`make simulate`: plays the stories of many seeds, or replays one."""

import argparse
import os
import shlex
import sys
import time
from collections import Counter

from tqdm import tqdm

from simulation.coverage import Coverage
from simulation.feature import all_features
from simulation.planted import try_planted_faults
from simulation.runner import open_runner
from simulation.shrinking import shrink
from simulation.story import Author, has_trait


def main():
    options = _parse_arguments()
    if os.environ.get("PYTHONHASHSEED") != "0":
        # The order of a set of names would differ from one process to the next.
        command = [sys.executable, "-m", "simulation", *sys.argv[1:]]
        os.execve(sys.executable, command, os.environ | {"PYTHONHASHSEED": "0"})
    with open_runner(1 if options.seed is not None else options.processes) as runner:
        if options.planted is not None:
            return try_planted_faults(runner, options.planted, options.seeds, options.processes)
        if options.seed is not None:
            return _replay(runner, options)
        return _play_many(runner, options)


def _parse_arguments():
    parser = argparse.ArgumentParser("make simulate ARGS=", description=__doc__)
    add = parser.add_argument
    add("--seeds", type=int, default=1000, help="how many stories to play (1000)")
    add("--start", type=int, default=0, help="the first of their seeds (0)")
    add("--seed", type=int, help="replay this one, and print its story and its trace")
    add("--processes", type=int, default=os.cpu_count(), help="how many at a time (one a core)")
    traits = [trait for feature in all_features() for trait in feature.traits]
    of_traits = {"nargs": "+", "default": (), "choices": traits, "metavar": "TRAIT"}
    add("--always", **of_traits, help="options, verbs or actions that every story has")
    add("--never", **of_traits, help="those that none has")
    add("--having", **of_traits, help="skip the seeds whose stories lack one of these")
    add("--keep-going", action="store_true", help="list all seeds that fail, and shrink none")
    add("--no-shrink", action="store_true", help="print a failing story whole")
    add("--planted", nargs="*", metavar="NAME", help="see whether it finds the planted faults")
    options = parser.parse_args()
    if min(options.seeds, options.processes) < 1:
        parser.error("--seeds and --processes take a number from 1")
    return options


def _story(seed, options):
    return Author(seed, options.always, options.never).write()


def _replay(runner, options):
    story = _story(options.seed, options)
    outcome = runner.play(story)
    if outcome.rule:
        return _report(runner, story, outcome, options)
    print(story, "", *outcome.trace, "", f"Seed {story.seed} keeps every rule.", sep="\n")
    return 0


def _play_many(runner, options):
    seeds = range(options.start, options.start + options.seeds)
    if options.having:
        seeds = [seed for seed in seeds if all(has_trait(seed, each) for each in options.having)]
    stories = runner.play_all(_story(seed, options) for seed in seeds)
    coverage, broken, began = Coverage(), Counter(), time.monotonic()
    tqdm.monitor_interval = 0  # A process that forks should have no other thread.
    with tqdm(stories, total=len(seeds), unit="seed", leave=False, disable=None) as progress:
        for story, outcome in progress:
            coverage.add(outcome)
            if outcome.rule:
                broken[outcome.rule] += 1
                if not options.keep_going:
                    break
                detail = outcome.detail.strip().rpartition("\n")[2]
                progress.write(f"Seed {story.seed}: {outcome.rule}: {detail:.200}")
                sys.stdout.flush()
    stories.close()
    if broken and not options.keep_going:
        return _report(runner, story, outcome, options)
    print(coverage, end="\n\n")
    for rule, count in broken.most_common():
        print(f"Broken by {count}: {rule}")
    passed = len(seeds) - broken.total()
    print(f"{passed} of {len(seeds)} seeds keep every rule ({time.monotonic() - began:.0f} s).")
    return int(bool(broken))


def _report(runner, story, outcome, options):
    print(f"Seed {story.seed} breaks the rule: {outcome.rule}", flush=True)
    if not options.no_shrink:
        print("Shrinking its story ...", flush=True)
        story, outcome = shrink(runner, story, outcome)
    print("", story, "", *outcome.trace, "", f"{outcome.rule}:", outcome.detail, sep="\n")
    replay = ["--seed", str(story.seed)]
    for flag, traits in (("--always", options.always), ("--never", options.never)):
        replay += [flag, *traits] if traits else []
    print(f'\nTo replay it: make simulate ARGS="{shlex.join(replay)}"')
    return 1


if __name__ == "__main__":
    sys.exit(main())
