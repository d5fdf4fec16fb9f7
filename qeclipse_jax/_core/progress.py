"""A progress bar on standard error, drawn only where somebody is watching, and notes beside it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from .._jax.programs import while_compiling

LONG_SECONDS = 60  # work that will take longer is announced
_TELLING_SECONDS = 0.5  # of work, before its pace says anything


class Bar:
    """Call it with an amount of work that has just been done."""

    def __init__(self, label: str, total: int | None, show: bool, announce: bool) -> None:
        self._label = label
        self._show = show
        self._may_announce = announce
        self._console = Console(stderr=True)
        watched = self._console.is_terminal or self._console.is_jupyter
        self.display = Progress(
            *Progress.get_default_columns(),
            MofNCompleteColumn(),
            console=self._console,
            transient=True,
            disable=not (show and watched),
        )
        self._task = self.display.add_task(label, total=total)
        self._total = total
        self._done = 0
        self._began = time.perf_counter()  # later, as compiling takes no part in the pace

    def __call__(self, amount: int) -> None:
        self._done += amount
        self.display.advance(self._task, amount)
        elapsed = time.perf_counter() - self._began
        if not (self._may_announce and self._total and self._done and elapsed > _TELLING_SECONDS):
            return
        seconds = (self._total - self._done) * elapsed / self._done
        if seconds > LONG_SECONDS:
            self._may_announce = False
            self.note(
                f"this may take about {seconds / 60:,.0f} min, for up to {self._total:,} solves"
            )

    def expect(self, more: int) -> None:
        """Say how much work is still to come."""
        self._total = self._done + more
        self.display.update(self._task, total=self._total)

    def note(self, text: str) -> None:
        """A line that stays, and that goes to a log too."""
        if self._show:
            self._console.print(f"note: {text}", markup=False, highlight=False, soft_wrap=True)

    @contextmanager
    def compiling(self) -> Iterator[None]:
        began = time.perf_counter()
        self.display.update(self._task, description=f"{self._label} (compiling)", refresh=True)
        try:
            yield
        finally:
            self.display.update(self._task, description=self._label)
            self._began += time.perf_counter() - began


@contextmanager
def progress_bar(
    label: str, total: int | None, show: bool, announce: bool = False
) -> Iterator[Bar]:
    """With `announce`, the work is counted in solves, and a note says if they will take minutes."""
    bar = Bar(label, total, show, announce)
    if not show:  # so that a bar around this one still says when a program is compiled
        yield bar
        return
    token = while_compiling.set(bar.compiling)
    try:
        with nullcontext() if bar.display.disable else bar.display:
            yield bar
    finally:
        while_compiling.reset(token)
