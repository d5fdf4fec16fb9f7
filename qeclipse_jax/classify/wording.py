"""A certificate's verdict in words."""

import math
from typing import Any

import numpy as np

from .._core.text import counted
from .claims import Claims

_MOST_PAIRS_LISTED = 45


def in_words(cert: Claims) -> str:
    lines = _verdict(cert)
    if cert.outliers:
        lines.append(
            f"Left out of the {cert.model}s as outliers: {counted(len(cert.left_out), 'point')}, "
            f"where {100 * cert.outliers:g}% of the points may be."
        )
    if cert.lost is not None:
        lines.append(f"Lost by each class: {_by_class(cert, cert.lost, cert.lost > 0)}.")
    if cert.zero_weight_rows is not None:
        lines.append(
            f"In no set, for a weight of 0: {counted(len(cert.zero_weight_rows), 'point')}."
        )
    lines += _scope_of_search(cert)
    lines += _advice_on_pairs(cert)
    lines += _advice_on_outliers(cert)
    if cert.holdout:
        lines += _on_new_points(cert, cert.holdout)
    return "\n".join(lines)


def _verdict(cert: Claims) -> list[str]:
    class_count = len(cert.labels)
    embedding = _embedding(cert)
    if not cert.certified:
        pair_count = math.comb(class_count, 2)
        if cert.noise:
            embedding += f", under noise of {cert.noise:g}"
        return [f"Not certified: {len(cert.failures)} of {pair_count} pairs fail at {embedding}."]
    where = "in"
    if cert.noise:
        where = f"within {cert.noise:g} of"
    return [
        f"Certified: {embedding}.",
        f"No point {where} the {cert.model}s of the {class_count} classes is misclassified."
        f" New points {'further out' if cert.noise else 'outside them'} carry no guarantee.",
    ]


def _embedding(cert: Claims) -> str:
    text = "m = " + counted(cert.m, "learned row" if cert.learned else "random row")
    if cert.ensemble != "gaussian":
        text += f" ({cert.ensemble})"
    if cert.weight_bits is not None:
        text += f" of {cert.weight_bits}-bit weights"
    if cert.scale is not None:
        text += " on scaled columns"
    if cert.delta is not None and cert.bits is not None:
        text += f", delta = {cert.delta:.6g}, {counted(cert.bits, 'bit')} a signature"
    return text


def _by_class(cert: Claims, counts: np.ndarray, is_shown: np.ndarray) -> str:
    """Such as "3 of 50 from 'a'; 1 of 48 from 'b'"."""
    assert cert.class_sizes is not None
    return "; ".join(
        f"{counts[own]:,} of {cert.class_sizes[own]:,} from {cert.labels.item(own)!r}"
        for own in np.flatnonzero(is_shown)
    )


def _scope_of_search(cert: Claims) -> list[str]:
    if cert.table is None or not cert.certified:
        return []
    if cert.learned:
        tried = counted(len(cert.table), "learned embedding")
        others = "a budget in bits"
    else:
        tried = counted(len(cert.table), "size") + " of one random matrix"
        others = "learned rows"
    line = f"These are the fewest bits among the {tried} in its table"
    is_the_least_possible = cert.bits == math.ceil(math.log2(len(cert.labels)))
    if is_the_least_possible:
        return [f"{line}, and no embedding takes fewer."]
    return [f"{line}; {others} may take fewer."]


def _advice_on_pairs(cert: Claims) -> list[str]:
    sets = f"{cert.model}s, widened by the noise," if cert.noise else f"{cert.model}s"
    pair_count = math.comb(len(cert.labels), 2)
    has_bit_per_pair = cert.m == cert.bits == pair_count
    if not cert.budget:
        remedy = "More rows, or a smaller delta where the margin is above 0,"
    elif has_bit_per_pair:  # a larger budget would be spent in the same way
        remedy = f"Their {sets} are apart, so other rows"
    elif cert.budget >= pair_count:  # so it was m or max_m that denied each pair its bit
        remedy = "More rows"
    else:
        remedy = "More bits, with m left free,"
    overlap = f"Their {sets} overlap or touch, to rounding, so "
    unsettled = "It could not be settled whether more rows can help these"
    if cert.outliers:
        overlap += "these cannot be separated unless more points are left out"
        unsettled += ", with the outliers allowed"
    else:
        overlap += "no embedding can separate these"
    advice_by_whether_rows_help = {
        False: overlap,
        True: f"{remedy} can help these",
        None: unsettled,
    }
    lines = []
    for helps, advice in advice_by_whether_rows_help.items():
        failures = [failure for failure in cert.failures if failure.more_rows_help is helps]
        if failures:
            lines.append(f"{advice}: {_listed(failures)}.")
    return lines


def _listed(failures: list[Any]) -> str:
    parts = ["{!r} and {!r}".format(*failure.pair) for failure in failures[:_MOST_PAIRS_LISTED]]
    if len(failures) > len(parts):
        parts.append(f"and {len(failures) - len(parts)} more pairs")
    return "; ".join(parts)


def _advice_on_outliers(cert: Claims) -> list[str]:
    if cert.needed:
        points = counted(cert.needed, "point")
        return [f"Leaving out {points} would do; raise outliers to allow that."]
    if cert.would_lose is not None and cert.class_sizes is not None:
        losses = _by_class(cert, cert.would_lose, 2 * cert.would_lose > cert.class_sizes)
        line = (
            f"No class may lose over half of its points, but the fewest outliers that were found "
            f"take {losses}."
        )
        if (2 * (cert.would_lose + 1) <= cert.class_sizes).any():
            line += " A class weight may shift the loss to other classes."
        return [line]
    has_overlap = any(failure.more_rows_help is False for failure in cert.failures)
    if has_overlap and not cert.outliers:
        return ["The outliers option leaves a few points out, which may certify the rest."]
    return []


def _on_new_points(cert: Claims, held: Any) -> list[str]:
    lines = [
        f"Accuracy on {len(held.rows):,} held-out points: {held.accuracy:.1%}, with "
        f"{held.unclassified:,} left unclassified."
    ]
    if held.low is None or held.recall is None:
        return lines

    low = math.floor(1000 * held.low) / 1000  # a bound must not be rounded up
    if held.groups is None:
        bound = (
            f"at least {low:.1%} on new points, if the rows are independent and the classes are "
            "mixed as in the held-out ones"
        )
    else:
        groups = counted(len(np.unique(held.groups)), "held-out group")
        bound = (
            f"at least {low:.1%} on average in a new group, judging by {groups} with a mean of "
            f"{held.group_accuracy:.1%}"
        )
    lines.append(
        f"With a label for every point, as from predict: {held.predict_accuracy:.1%}. At 95% "
        f"confidence it is {bound}."
    )
    unseen = int(np.isnan(held.recall).sum())
    if unseen and held.groups is None:
        lines.append(
            f"That says nothing of {unseen:,} of the {len(cert.labels):,} classes, which are too "
            "small to have a point held out."
        )
    recalls = [
        f"{name!r} {'none held out' if math.isnan(share) else format(share, '.1%')}"
        for name, share in zip(cert.labels.tolist(), held.recall, strict=True)
    ]
    return [*lines, f"Recall of each class: {'; '.join(recalls)}."]
