"""What a sizing call asks of a setting, and what a search for such a setting returns."""

from typing import NamedTuple

from ..._core.checks import check_flag, check_probability, check_rank
from ...runs.confidence import EXACT, BinomialTest

LEAST_ETA = 1e-30


class Requirement(NamedTuple):
    """The classes must stay apart with probability 1 − η, and that must hold at a confidence.

    Attributes:
        eta: the probability of failure that is accepted.
        confidence: with which the answer must meet η.
        trials: the plain trials to run, or None to leave the method open.
        accept_estimate: whether an answer with no confidence will do, where confidence costs rows.
    """

    eta: float
    confidence: float
    trials: int | None
    accept_estimate: bool = False

    @classmethod
    def checked(
        cls, eta: float, confidence: float, trials: int | None, accept_estimate: bool = False
    ) -> "Requirement":
        for name, value in (("eta", eta), ("confidence", confidence)):
            check_rank(name, value, 0)
            check_probability(name, value)
        if eta < LEAST_ETA and trials is None:
            raise ValueError(f"eta must be at least {LEAST_ETA:g}, got {eta:g}")
        accept_estimate = check_flag("accept_estimate", accept_estimate)
        return cls(float(eta), float(confidence), trials, accept_estimate)

    def binomial_test(self) -> BinomialTest:
        return BinomialTest.of(self.eta, self.confidence, self.trials)

    @property
    def probability_in_words(self) -> str:
        if self.eta < 1e-6:  # 1 − η would be a row of nines
            return f"with probability 1 - {self.eta:g}"
        return f"with probability {1 - self.eta:.12g}"

    @property
    def in_words(self) -> str:
        return f"{self.probability_in_words}, at confidence {self.confidence:g}"


class Threshold(NamedTuple):
    """Where a search found that settings begin to meet the requirement: an m, or a δ.

    Attributes:
        value: the fewest rows, or the coarsest δ, that passed the test. None if nothing did.
        estimate: the point estimate of the same, which has no margin for chance. It may be None.
        unresolved: the trials that count as failures only because no outcome was proved.
        trials: the trials that the answer rests on.
        kind: what its confidence rests on.
    """

    value: float | None
    estimate: float | None
    unresolved: int
    trials: int
    kind: str = EXACT
