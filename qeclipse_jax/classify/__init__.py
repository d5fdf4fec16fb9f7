"""Certificates for a user's own labelled points.

`certify.py` checks the input, has `fit/` choose an embedding and a test for each pair of classes,
and returns a `Certificate`. The other modules say what a certificate means, in float64 NumPy, and
import nothing from `fit/` or from the solvers:

- `claims.py`: what a certificate holds, and how it encodes and labels points.
- `class_sets.py`: the convex set that models a class.
- `classifier.py`: the rows, the quantiser and the tests, and how the tests vote.
- `guarantee.py`: when a test is sure to be right on a whole set, or around a point.
- `holdout.py`: the accuracy on points that the fit never saw, and its lower bound.
- `verify.py`: the check of every claim against the data.
- `packing.py`, `wording.py`: signatures as bytes, and the verdict in words.

`tables/` reads users' data, and `files/` writes the results. Nothing in the simulator imports any
of this package.
"""
