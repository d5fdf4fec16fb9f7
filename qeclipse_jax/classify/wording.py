"""A certificate's verdict in words."""

import math
from typing import TYPE_CHECKING

from ..io.text import counted

if TYPE_CHECKING:
    from .certificate import Certificate, Failure

_MOST_PAIRS_LISTED = 45


def in_words(cert: "Certificate") -> str:
    lines = _verdict(cert)
    if cert.outliers:
        lines.append(
            f"Left out of the {cert.model}s as outliers: {counted(len(cert.left_out), 'point')}, "
            f"where {100 * cert.outliers:g}% of the points may be."
        )
    lines += _advice_on_pairs(cert)
    lines += _advice_on_outliers(cert)
    if cert.holdout:
        held = cert.holdout
        lines.append(
            f"Accuracy on {len(held.rows):,} held-out points: {held.accuracy:.1%}, with "
            f"{held.unclassified:,} left unclassified."
        )
    return "\n".join(lines)


def _verdict(cert: "Certificate") -> list[str]:
    class_count = len(cert.labels)
    embedding = _embedding(cert)
    if not cert.certified:
        pair_count = math.comb(class_count, 2)
        return [f"Not certified: {len(cert.failures)} of {pair_count} pairs fail at {embedding}."]
    return [
        f"Certified: {embedding}.",
        f"No point in the {cert.model}s of the {class_count} classes is misclassified."
        " New points outside them carry no guarantee.",
    ]


def _embedding(cert: "Certificate") -> str:
    text = "m = " + counted(cert.m, "learned row" if cert.learned else "random row")
    if cert.ensemble != "gaussian":
        text += f" ({cert.ensemble})"
    if cert.scale is not None:
        text += " on scaled columns"
    if cert.delta is not None and cert.bits is not None:
        text += f", delta = {cert.delta:.6g}, {counted(cert.bits, 'bit')} a signature"
    return text


def _advice_on_pairs(cert: "Certificate") -> list[str]:
    if cert.budget:
        remedy = "More bits"
    else:
        remedy = "More rows, or a smaller delta where the margin is above 0,"
    advice_by_whether_rows_help = {
        False: f"Their {cert.model}s overlap or touch, to rounding, so no embedding can "
        "separate these",
        True: f"{remedy} can help these",
        None: "It could not be settled whether more rows can help these",
    }
    lines = []
    for helps, advice in advice_by_whether_rows_help.items():
        failures = [failure for failure in cert.failures if failure.more_rows_help is helps]
        if failures:
            lines.append(f"{advice}: {_listed(failures)}.")
    return lines


def _listed(failures: list["Failure"]) -> str:
    parts = ["{!r} and {!r}".format(*failure.pair) for failure in failures[:_MOST_PAIRS_LISTED]]
    if len(failures) > len(parts):
        parts.append(f"and {len(failures) - len(parts)} more pairs")
    return "; ".join(parts)


def _advice_on_outliers(cert: "Certificate") -> list[str]:
    if cert.needed:
        points = counted(cert.needed, "point")
        return [f"Leaving out {points} would do; raise outliers to allow that."]
    has_overlap = any(failure.more_rows_help is False for failure in cert.failures)
    if has_overlap and not cert.outliers:
        return ["The outliers option leaves a few points out, and certifies the rest."]
    return []
