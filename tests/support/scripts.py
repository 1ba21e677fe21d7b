"""Small scripts for the tests of the link."""

from jobqueue.engine.connection.script import Script


def script_of(lua, function_flags=None):
    return Script(f"\nlocal function main(KEYS, ARGV) {lua} end", function_flags)
