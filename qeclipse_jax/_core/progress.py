"""A progress bar on standard error, drawn only where somebody is watching, and notes beside it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from .._jax.programs import while_compiling

LONG_SECONDS = 60  # work that will take longer is announced
_WARM_UP_SECONDS = 0.5  # of work, before its pace says anything


class Bar:
    """Call it with an amount of work that has just been done."""

    def __init__(self, label: str, total: int | None, show: bool, announce: str | None) -> None:
        self._label = label
        self._show = show
        self._unit_to_announce = announce  # None once it has been
        self._console = Console(stderr=True)
        watched = self._console.is_terminal or self._console.is_jupyter
        self.display = Progress(
            *Progress.get_default_columns(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),  # which moves even while one long trial runs
            console=self._console,
            transient=True,
            disable=not (show and watched),
        )
        self._task = self.display.add_task(label, total=total)
        self._total = total
        self._done = 0
        # This is moved later by each wait for the compiler, which says nothing of the pace.
        self._began = time.perf_counter()

    def __call__(self, amount: int) -> None:
        self._done += amount
        self.display.advance(self._task, amount)
        if self._unit_to_announce is not None:
            self._announce_if_long()

    def _announce_if_long(self) -> None:
        """Say, once, how long the rest will take, if that is long at the pace so far."""
        elapsed = time.perf_counter() - self._began
        if not self._total or not self._done or elapsed <= _WARM_UP_SECONDS:
            return
        seconds_left = (self._total - self._done) * elapsed / self._done
        if seconds_left > LONG_SECONDS:
            minutes = seconds_left / 60
            work = f"{self._total:,} {self._unit_to_announce}"
            self._unit_to_announce = None
            self.note(f"this may take about {minutes:,.0f} min, for up to {work}")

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
        """Say beside the label that a program is being compiled, and stop the clock."""
        began = time.perf_counter()
        self.display.update(self._task, description=f"{self._label} (compiling)", refresh=True)
        try:
            yield
        finally:
            self.display.update(self._task, description=self._label)
            self._began += time.perf_counter() - began


@contextmanager
def progress_bar(
    label: str, total: int | None, show: bool, announce: str | None = None
) -> Iterator[Bar]:
    """A bar that is drawn for as long as the block runs.

    Args:
        label: The text before the bar.
        total: The amount of work, or None if it is not known yet.
        show: Whether the bar and its notes may be shown at all.
        announce: What the work is counted in. With it, a note says if the work will take minutes.
    """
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
