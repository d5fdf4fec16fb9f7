"""What a benchmark's rows add up to."""

import numpy as np
import pandas as pd

from .report import KEY

SHIFT = 1e-3  # seconds, so that the quickest problems do not rule a geometric mean
_LEAST_CHANGE = 1.05  # runs differ by more than the rounds of one run do


def by_problem(table: pd.DataFrame) -> pd.DataFrame:
    """A line for each independent problem and solver, solved one at a time."""
    single = table[~table["shared"] & (table["batch"] == 1)]
    lines = single.explode(["problem_seconds", "problem_solved"])
    return lines.assign(
        problem=lines.groupby(level=0).cumcount(),
        seconds=lines["problem_seconds"].astype(float),
        solved=lines["problem_solved"].astype(bool),
    )[["case", "problem", "sets", "method", "dtype", "tol", "seconds", "solved"]]


def geometric_means(table: pd.DataFrame) -> pd.DataFrame:
    """For each kind of set, tolerance and solver: the share solved, and a mean of the seconds.

    It is the shifted geometric mean, in which an unsolved problem counts as the time limit.
    """
    lines = by_problem(table)
    seconds = lines["seconds"].where(lines["solved"], table.attrs.get("time_limit", np.inf))
    grouped = lines.assign(log=np.log(seconds + SHIFT)).groupby(["sets", "tol", "method", "dtype"])
    means = grouped.agg(solved=("solved", "mean"), log=("log", "mean")).reset_index()
    means["seconds"] = np.exp(means.pop("log")) - SHIFT
    means["ratio"] = means["seconds"] / means.groupby(["sets", "tol"])["seconds"].transform("min")
    return means.sort_values(["sets", "tol", "seconds"], ignore_index=True)


def ratios_to_best(table: pd.DataFrame, tol: float) -> pd.DataFrame:
    """Over (problem, solver): its time over the least. It is infinite unless it solved that one."""
    lines = by_problem(table[table["tol"] == tol])
    solved = lines.assign(seconds=lines["seconds"].where(lines["solved"], np.inf))
    seconds = solved.pivot(index=["case", "problem"], columns=["method", "dtype"], values="seconds")
    return seconds.div(seconds.min(axis=1), axis=0).fillna(np.inf)


def compared(old: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    """The rows that two reports share. A change is called real only beyond both spreads."""
    both = old.merge(new, on=[*KEY, "m", "n"], suffixes=("_old", "_new"))
    suites = [(one.attrs["suite"], one.attrs.get("suite_version", 1)) for one in (old, new)]
    problems = [one.attrs.get("problems") for one in (old, new)]
    if both.empty or suites[0] != suites[1] or (all(problems) and problems[0] != problems[1]):
        raise ValueError("these reports share no problems, solvers and settings to compare")
    speedup = both["seconds_old"] / both["seconds_new"]
    # Fewer rounds, or none, give no spread that could be trusted.
    has_spread = (both[["rounds_old", "rounds_new"]] >= 3).all(axis=1)
    verdicts = {
        "other share solved": (both["converged_old"] - both["converged_new"]).abs() > 0.01,
        "no spread known": ~has_spread | speedup.isna(),
        "faster": both["seconds_high_new"] * _LEAST_CHANGE < both["seconds_low_old"],
        "slower": both["seconds_low_new"] > _LEAST_CHANGE * both["seconds_high_old"],
    }
    change = np.select(list(verdicts.values()), list(verdicts), "within the spread")
    columns = [*KEY, "seconds_old", "seconds_new", "converged_old", "converged_new"]
    return both[columns].assign(speedup=speedup, change=change)
