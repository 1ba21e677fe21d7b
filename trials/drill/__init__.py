"""Retry policies against an outage and against a quota. docs/trials.md describes the method."""
