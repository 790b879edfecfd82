"""The frozen model, its checks, and the ways to give one."""
