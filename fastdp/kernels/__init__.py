"""numba functions over flat arrays. A kernel and its callees share a file, or the cache would go stale."""
