"""What happens inside one trial of an `Experiment`, and how a chunk of trials is compiled.

A *trial* is one random draw of Φ and the dither, which depends only on the seed and the trial's
number. The modules, in the order of a trial's way:

- `families` and `simplex` describe the classes at each distance σ, unless they are `BallsOnALine`.
- `inputs` holds the arguments of the compiled program, which an experiment supplies.
- `drawing` draws the trial.
- `projection` puts the classes under its Φ: balls on their engine, and others through `any_sets`.
- `observables` says what is recorded of it.
- `program` compiles a chunk of trials, and `devices` plans where the chunks run.
- `smallest` lets later chunks stop early, where only the smallest margins are needed.
"""
