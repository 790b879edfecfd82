"""A model's Bellman operator: all that the solvers know of it."""
