"""The `qeclipse` command: one file for each subcommand."""
