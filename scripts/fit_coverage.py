"""Count how often the intervals of `theory.fit` cover the constants of a much longer sweep.

Takes about a minute.
"""

import numpy as np

import qeclipse_jax as qe

TRIALS = 128  # in each short sweep
SWEEPS = 200
SETTINGS = ((0.25, 0.05), (1.0, 0.25), (4.0, 0.5))  # δ for c and C, and the quantile for K


def main():
    pool = qe.sweep(
        n=64,
        m=2 ** np.arange(1, 8),
        sigma=2.0 ** np.arange(7),
        delta=[delta for delta, _ in SETTINGS],
        trials=TRIALS * SWEEPS,
        tol=1e-3,
    )
    for delta, quantile in SETTINGS:
        options = {"delta": delta, "quantile": quantile, "resamples": 200}
        truth = qe.theory.fit(pool, **options)
        fits = [
            qe.theory.fit(pool.isel(trial=slice(start, start + TRIALS)), **options)
            for start in range(0, TRIALS * SWEEPS, TRIALS)
        ]
        for name in ("K", "c", "C"):
            value = getattr(truth, name).value
            constants = [getattr(fit, name) for fit in fits]
            covered = sum(one.low <= value <= one.high for one in constants)
            print(f"δ = {delta:g}, quantile {quantile:g}: {name} in {covered} of {SWEEPS}")


if __name__ == "__main__":
    main()
