"""Fixed-sequence testing, for settings of which a trial may pass one and fail a safer one.

That is so for the true eclipse over δ, whose cells move as δ changes, and for rows that do not
nest. A pilot run picks a sequence of settings, from safe to risky. Fresh trials then test them in
that order, and stop at the first that fails.

A bad setting is returned only if the first bad one in the sequence passed. So the confidence is
that of one test, whatever their number, and whether or not the risk truly grows along the sequence.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from ...runs.confidence import BinomialTest
from .requirement import Threshold

_SEQUENCE_LENGTH = 12


class FailureCounts(NamedTuple):
    """For each of several settings."""

    failed: np.ndarray  # the trials that are not shown to separate
    unresolved: np.ndarray  # those of them that are not shown to fail either


CountFailures = Callable[[np.ndarray, range], FailureCounts]  # given the settings and the trials


def last_passing(
    candidates: Iterable[np.ndarray],
    count_failures: CountFailures,
    test: BinomialTest,
    stop_when_undecided: bool = False,
) -> Threshold:
    """The riskiest setting that passes the test, along with all before it in the sequence.

    Args:
        candidates: batches of settings for the pilot run. Each runs from safe to risky, and is
            safer than the batch before it. If they are integers, so is the answer.
        count_failures: runs some trials at some settings.
        test: the test of each setting.
        stop_when_undecided: try no later batch once most trials of one are unresolved.
    """
    pilot = test.pilot(1 / 2)
    sequence = _choose_sequence(candidates, count_failures, pilot, stop_when_undecided)
    counts = count_failures(sequence, test.trials)
    passed = _leading_run(counts.failed <= test.allowed_failures)
    met_eta = _leading_run(counts.failed <= test.expected_failures)
    return Threshold(
        value=sequence[passed - 1].item() if passed else None,
        estimate=sequence[met_eta - 1].item() if met_eta else None,
        unresolved=int(counts.unresolved[max(passed - 1, 0)]),
        trials=len(test.trials),
    )


def _choose_sequence(
    candidates: Iterable[np.ndarray],
    count_failures: CountFailures,
    pilot: BinomialTest,
    stop_when_undecided: bool,
) -> np.ndarray:
    """A geometric sequence from a setting that clearly passes to one that clearly does not."""
    clearly_few = pilot.allowed_failures // 3
    clearly_many = 1.5 * pilot.expected_failures
    settings: list[np.number] = []
    failures: list[int] = []
    for batch in candidates:
        counts = count_failures(batch, pilot.trials)
        settings = [*batch, *settings]
        failures = [*counts.failed, *failures]
        is_mostly_undecided = 2 * counts.unresolved.min() > len(pilot.trials)
        if min(failures) <= clearly_few or (stop_when_undecided and is_mostly_undecided):
            break

    # If no setting is clearly safe, start from the best.
    is_safe = np.array(failures) <= max(clearly_few, min(failures))
    first = np.flatnonzero(is_safe)[-1]
    too_risky = [k for k in range(first, len(settings)) if failures[k] > clearly_many]
    last = too_risky[0] if too_risky else len(settings) - 1

    sequence = np.geomspace(settings[first], settings[last], _SEQUENCE_LENGTH)
    if isinstance(settings[0], np.integer):
        distinct_in_order = dict.fromkeys(sequence.round().astype(int))
        return np.array(list(distinct_in_order))
    return sequence


def _leading_run(holds: np.ndarray) -> int:
    """How many entries are true before the first that is not."""
    return int(np.logical_and.accumulate(holds).sum())
