"""Many trials: where they run, and how their results are gathered and saved.

- `job` finds which trials are missing for each n, and has the `runner` run them in chunks.
- `program` compiles a chunk, and `devices` plans where the chunks run.
- `smallest` lets later chunks stop early, and `reruns` gives a lazy solve more room.
- `tally` counts the results, and `confidence` bounds the shares.
- `storage/` keeps them in a folder, and `distributed/` shares them among hosts.
"""
