"""Operator actions, shared by the command line, the dashboard and `Client`."""
