"""One child process: it claims jobs, runs them and reports what became of them."""
