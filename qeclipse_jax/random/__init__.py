"""Random bits, and the matrices that are made from them."""
