"""All that leans on how JAX or XLA works inside. Each trick gives its reason, and has a test."""
