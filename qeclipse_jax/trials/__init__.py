"""One trial: what is drawn, how it is evaluated, and what is recorded of it.

A *trial* is one random draw of Φ and the dither, which depends only on the seed and the trial's
number. The modules, in the order of a trial's way:

- `describe` turns a user's keywords into an `experiment`, within the `limits`. A `series` has one
  for each n.
- `families` and `simplex` describe the classes at each distance σ, unless they are `BallsOnALine`.
- `inputs` holds the arguments of the compiled program, and `memory` says how much a trial takes.
- `drawing` draws the trial.
- `projection` puts the classes under its Φ: balls on their engine, and others through `any_sets`.
- `distances` finds how far apart any classes must be, if they go as in `moving`.
- `observables` says what is recorded of it. A user's `measure` is given its `entry`.
"""
