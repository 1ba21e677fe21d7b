"""Long runs that check the guarantees from outside."""
