"""A certificate's verdict in words."""

from typing import Any

_MOST_PAIRS = 45


def _setting(cert: Any) -> str:
    setting = "m = " + _counted(cert.m, "learned row" if cert.learned else "random row")
    if cert.ensemble != "gaussian":
        setting += f" ({cert.ensemble})"
    if cert.scale is not None:
        setting += " on scaled columns"
    if cert.delta is not None:
        setting += f", delta = {cert.delta:.6g}, {_counted(cert.bits, 'bit')} a signature"
    return setting


def _failures(cert: Any) -> list[str]:
    more = (
        "More bits" if cert.budget else "More rows, or a smaller delta where the margin is above 0,"
    )
    advice = {
        False: f"Their {cert.model}s overlap or touch, to rounding, so no embedding can "
        "separate these",
        True: f"{more} can help these",
        None: "It could not be settled whether more rows can help these",
    }
    lines = []
    for helps, text in advice.items():
        pairs = [
            "{!r} and {!r}".format(*f.pair) for f in cert.failures if f.more_rows_help is helps
        ]
        rest = f"; and {len(pairs) - _MOST_PAIRS} more pairs" * (len(pairs) > _MOST_PAIRS)
        lines += [f"{text}: {'; '.join(pairs[:_MOST_PAIRS])}{rest}."] * bool(pairs)
    if cert.needed:
        lines.append(f"Leaving out {_counted(cert.needed)} would do; raise outliers to allow that.")
    elif not cert.outliers and any(f.more_rows_help is False for f in cert.failures):
        lines.append("The outliers option leaves a few points out, and certifies the rest.")
    return lines


def _counted(count: int, thing: str = "point") -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def in_words(cert: Any) -> str:
    classes = len(cert.labels)
    if cert.certified:
        lines = [
            f"Certified: {_setting(cert)}.",
            f"No point in the {cert.model}s of the {classes} classes is misclassified."
            " New points outside them carry no guarantee.",
        ]
    else:
        pairs = classes * (classes - 1) // 2
        lines = [f"Not certified: {len(cert.failures)} of {pairs} pairs fail at {_setting(cert)}."]
    if cert.outliers:
        lines.append(
            f"Left out of the {cert.model}s as outliers: {_counted(len(cert.left_out))}, where "
            f"{100 * cert.outliers:g}% of the points may be."
        )
    lines += _failures(cert)
    if held := cert.holdout:
        lines.append(
            f"Accuracy on {len(held.rows):,} held-out points: {held.accuracy:.1%}, with "
            f"{held.unclassified:,} left unclassified."
        )
    return "\n".join(lines)
