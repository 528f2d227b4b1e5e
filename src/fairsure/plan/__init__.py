"""A study as a graph of jobs, each named by a hash of all that decides its result."""
