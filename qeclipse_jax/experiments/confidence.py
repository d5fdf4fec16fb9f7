"""How many trials a claim about a probability of failure takes, and how many of them may fail."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr

from .._core.checks import check_count, check_flag, check_probability, check_rank

MOST_TRIALS = 10**6
SLOW_ETA = 2e-4  # below this, the usual 30/η plain trials are slow
LEAST_ETA = 1e-30
# What a confidence rests on: plain trials or an argument; a measured coverage; nothing.
EXACT, APPROXIMATE, ESTIMATE = "exact", "approximate", "estimate"
PILOT = 2**30  # the first of the trials that steer a search. Those that confirm it start from 0
_EXPECTED_FAILURES = 30  # puts the bound near the quantile at 0.7·η


class TooRare(ValueError):
    """η is too small to simulate."""


def fewest_trials(eta: float, confidence: float) -> int:
    """With so many, and no failure among them, 1 − η holds at this confidence."""
    return math.ceil(min(math.log1p(-confidence) / math.log1p(-eta), 1e300))


def allowed_failures(eta: float, confidence: float, trials: int | None) -> tuple[int, int]:
    """The trials to run, and how many may fail while 1 − η still holds at this confidence."""
    Goal.of(eta, confidence, trials)
    fewest = fewest_trials(eta, confidence)
    if fewest > MOST_TRIALS:
        raise TooRare(
            f"eta = {eta:g} is too small to simulate: it takes {fewest:.2g} trials or more, and "
            f"the limit is {MOST_TRIALS:,}"
        )
    if trials is None:
        trials = min(max(math.ceil(_EXPECTED_FAILURES / eta), 400, fewest), MOST_TRIALS)
    trials = check_count("trials", trials, least=fewest, most=MOST_TRIALS)
    return trials, max(int((bdtr(np.arange(trials), trials, eta) <= 1 - confidence).sum()) - 1, 0)


class Goal(NamedTuple):
    """What a user asks of a setting."""

    eta: float
    confidence: float
    trials: int | None
    accept_estimate: bool = False  # in place of an answer with confidence, where that costs rows

    @classmethod
    def of(
        cls, eta: float, confidence: float, trials: int | None, accept_estimate: bool = False
    ) -> "Goal":
        for name, value in (("eta", eta), ("confidence", confidence)):
            check_rank(name, value, 0)
            check_probability(name, value)
        if eta < LEAST_ETA and trials is None:
            raise ValueError(f"eta must be at least {LEAST_ETA:g}, got {eta:g}")
        return cls(
            float(eta), float(confidence), trials, check_flag("accept_estimate", accept_estimate)
        )

    @property
    def chance(self) -> str:
        return f"{1 - self.eta:.12g}" if self.eta >= 1e-6 else f"1 - {self.eta:g}"

    def __str__(self) -> str:
        return f"with probability {self.chance}, at confidence {self.confidence:g}"


class Test(NamedTuple):
    """A setting passes if at most `allowed` of the `trials` fail."""

    eta: float
    confidence: float
    trials: range
    allowed: int

    @classmethod
    def of(cls, eta: float, confidence: float, trials: int | None) -> "Test":
        trials, allowed = allowed_failures(eta, confidence, trials)
        return cls(eta, confidence, range(trials), allowed)

    @property
    def typical(self) -> int:
        """The failures of a setting that only just meets η."""
        return math.floor(self.eta * len(self.trials))

    def pilot(self, share: float) -> "Test":
        """On other trials, fewer of them, and with no confidence."""
        count = math.ceil(share * len(self.trials))
        return Test(self.eta, 0, range(PILOT, PILOT + count), math.floor(share * self.allowed))

    def __str__(self) -> str:
        return str(Goal(self.eta, self.confidence, None))


class Found(NamedTuple):
    """The boldest setting that passed, and the boldest that met η in the trials; or None."""

    value: float | None
    estimate: float | None
    unresolved: int
    trials: int
    kind: str = EXACT
