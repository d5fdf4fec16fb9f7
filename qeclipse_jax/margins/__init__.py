"""The margin of any sets, how far they can grow, and the proofs of those brackets."""
