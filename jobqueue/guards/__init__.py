"""Rate limits, concurrency limits, retry budgets and circuit breakers, as Redis keeps them."""
