"""Retry policies against a gateway outage. docs/guards.md describes the method."""
