"""A fixed set of the simulation's seeds. `make simulate` plays many more."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("redis-server"), reason="needs redis-server")


def simulate(*arguments):
    command = [sys.executable, "-m", "simulation", "--processes", "1", *map(str, arguments)]
    return subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)


@pytest.mark.parametrize("start", [0, 60])
def test_the_first_seeds_keep_every_rule(start):
    played = simulate("--start", start, "--seeds", 60, "--no-shrink")
    assert "60 of 60 seeds keep every rule" in played.stdout, played.stdout + played.stderr


def test_a_seed_gives_the_same_trace_in_another_process_on_another_server():
    traits = ("encryption", "partitions", "transaction", "workflow", "Concurrency", "kill", "audit")
    first, second = (simulate("--seed", 7, "--always", *traits).stdout for _ in range(2))
    assert "starts try 1" in first and "checksum of all requests" in first
    assert first == second


def test_a_story_goes_the_same_way_after_others_as_alone():
    traits = ("partitions", "transaction", "schedule", "stalled", "small pages")
    program = f"""
from simulation.runner import open_runner
from simulation.story import Author

stories = [Author(1, always={traits}).write(), Author(2, never={traits}).write()]
with open_runner(1) as runner:
    traces = [outcome.trace for _, outcome in runner.play_all(stories * 2)]
    assert traces == [runner.play(story).trace for story in stories] * 2
    assert all("starts try 1" in str(trace) for trace in traces)
"""
    subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[1], check=True)


def test_it_finds_a_planted_fault():
    played = simulate("--planted", "lost-claims-kept", "--seeds", 60)
    assert "No job waits for ever" in played.stdout, played.stdout + played.stderr
