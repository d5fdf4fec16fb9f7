"""Random bits, and the numbers that are made from them."""
