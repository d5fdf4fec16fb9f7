"""Host-side experiments: they validate, chunk, save and label."""
