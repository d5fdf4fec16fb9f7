"""A progress bar on standard error, drawn only where somebody is watching."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from .._jax.programs import while_compiling


@contextmanager
def progress_bar(label: str, total: int | None, show: bool) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the bar. Its label says when a program is compiled."""
    console = Console(stderr=True)
    if not (show and (console.is_terminal or console.is_jupyter)):
        yield lambda _: None
        return
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task(label, total=total)

        @contextmanager
        def say_compiling() -> Iterator[None]:
            bar.update(task, description=f"{label} (compiling)", refresh=True)
            try:
                yield
            finally:
                bar.update(task, description=label)

        token = while_compiling.set(say_compiling)
        try:
            yield lambda amount: bar.advance(task, amount)
        finally:
            while_compiling.reset(token)
