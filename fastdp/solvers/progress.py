"""A progress bar that counts the digits of accuracy gained."""

from __future__ import annotations

import math
import shutil
import sys
import time
from typing import Any

DELAY = 0.5  # seconds before a bar appears unasked


class ProgressBar:
    """With `wanted=None` it shows on a long run, at a terminal or in a notebook."""

    def __init__(self, wanted: bool | None) -> None:
        self._due = time.perf_counter() + (DELAY if wanted is None else 0 if wanted else math.inf)
        self._asked = bool(wanted)
        self._bar: Any = None
        self._first_error = 0.0
        self._state = 0.0, "starting"

    def __enter__(self) -> None:
        self.tick()

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def borrowed(self) -> ProgressBar:
        """Return a bar for a side task, which only keeps this one's clock moving."""
        bar = ProgressBar(False)
        bar.tick = self.tick  # type: ignore[method-assign]
        return bar

    def show(self, iterations: int, error: float, target: float, kind: str = "error bound") -> None:
        self._first_error = max(self._first_error, error)
        share = 1.0
        if error > target > 0:
            first = math.log(self._first_error)
            share = (first - math.log(error)) / max(first - math.log(target), 1e-9)
        self._state = max(share, self._state[0]), f"iteration {iterations:,}, {kind} {error:.1e}"
        self.tick()

    def tick(self) -> None:
        if time.perf_counter() < self._due:
            return
        if self._bar is None:
            if not (self._asked or _someone_watches()):
                self._due = math.inf
                return
            from tqdm.std import tqdm

            layout = "solving {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
            columns, rows = shutil.get_terminal_size()  # tqdm draws nothing on a terminal that reports no size
            self._bar = tqdm(total=1.0, leave=False, bar_format=layout, file=sys.stderr, ncols=columns - 1, nrows=rows)
        self._bar.n, text = self._state
        self._bar.set_postfix_str(text)
        self._due = time.perf_counter() + 0.1


def _someone_watches() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel") or (hasattr(sys.stderr, "isatty") and sys.stderr.isatty())
