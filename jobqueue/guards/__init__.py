"""Guards: what users declare, what operators see and set, and in lua/ what Redis applies."""
