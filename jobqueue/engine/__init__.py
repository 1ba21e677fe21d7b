"""Everything that knows Redis: keys, the connection, transitions and queries."""
