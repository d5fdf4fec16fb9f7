"""Arrays, checks and arithmetic that know nothing of the eclipse problem."""
