"""One file for each method, and what they share: the run, its bounds and its result."""
