"""pymdptoolbox: `from fastdp.compat import mdptoolbox`."""

from fastdp.compat.mdptoolbox import error, example, mdp, util

__all__ = ["error", "example", "mdp", "util"]
