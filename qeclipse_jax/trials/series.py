"""The experiments of one call: one for each n, with rows that may be given as ratios m/n."""

from collections.abc import Callable
from typing import Any, NamedTuple

from .._core.arrays import Numbers, shape_of
from .._core.checks import check_count
from . import limits
from .describe import sorted_axis
from .experiment import Experiment


class Series(NamedTuple):
    """Each experiment is the very one that a call with its n alone describes.

    Attributes:
        experiments: by ascending n.
        has_axis_n: whether n was given as a list, even of one.
        ratios: ascending, or None if the rows were given as m.
    """

    experiments: list[Experiment]
    has_axis_n: bool
    ratios: tuple[float, ...] | None

    @classmethod
    def of(
        cls,
        describe: Callable[..., Experiment],
        *,
        n: Numbers | None,
        ratio: Numbers | None,
        **keywords: Any,
    ) -> "Series":
        """`describe` is given each n in turn, with all the other keywords."""
        ratios = None if ratio is None else sorted_axis("ratio", ratio)
        has_axis_n = n is not None and shape_of(n) != ()
        dimensions: Any = [n]
        if has_axis_n:
            dimensions = [check_count("n", value) for value in sorted_axis("n", n)]
            check_count("the number of values of n", len(dimensions), most=limits.MAX_VALUES_OF_N)
        experiments = [describe(n=value, ratio=ratios, **keywords) for value in dimensions]
        if len({one.classes.is_convex_pair for one in experiments}) > 1:
            raise ValueError("sets must give two convex sets at every n, or else at none")
        if len({tuple(one.measure_names) for one in experiments}) > 1:
            raise ValueError("measure must return the same names for every n")
        coordinates = {"ratio": ratios is not None, "last_bits": has_axis_n}
        for name in filter(coordinates.get, experiments[0].measure_names):
            raise ValueError(f"the measure {name!r} has the name of a coordinate; give it another")
        return cls(experiments, has_axis_n, ratios)

    @property
    def is_plain(self) -> bool:
        """Whether the result is that of its one experiment, with no other axis."""
        return not self.has_axis_n and self.ratios is None
