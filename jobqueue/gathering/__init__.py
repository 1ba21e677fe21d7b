"""Jobs that are handled in bulk: the option `gather`, and in lua/ how Redis forms the groups."""
