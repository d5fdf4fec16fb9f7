"""The trial, what is measured on it, and the runner that spreads trials over devices."""
