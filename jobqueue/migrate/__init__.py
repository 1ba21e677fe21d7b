"""Takes what 0.1.0 and 0.2.0 stored, which is format 1, to today's format. It is one way.

Only `jobqueue migrate` and a starting worker import this. migration.py has the stages, and
lua/steps.lua lists one step for each kind of data.
"""
