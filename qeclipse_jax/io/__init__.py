"""Files and pipes: the stored formats, each with its version, and users' tables."""
