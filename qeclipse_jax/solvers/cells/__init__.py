"""The search for a lattice cell that two balls both reach."""
