"""Tree search, for models whose states cannot be listed."""
