"""The true eclipse: whether some cell of the lattice meets both classes."""
