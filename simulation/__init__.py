"""A deterministic simulation of jobqueue. docs/simulation.md explains it."""
