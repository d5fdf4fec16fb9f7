"""The true eclipse: whether a point of one class has the same code as a point of the other.

`docs/proof.md` outlines the argument. To read the code, follow this order:

- `lattice.py` puts the classes among the cells, and settles what single rows can.
- `boxes.py` is the set of cells that remain possible, and how it is divided.
- For two balls, `coupling.py`, `candidates.py` and `bound.py` prove that a box holds no shared
  code. `blend.py`, `relax.py` and `tree.py` search for that proof or for a witness, and `balls.py`
  joins them.
- `general.py` serves every other pair of sets.
- `pair.py` scales a problem and chooses between those two searches.
- `many.py` goes through the pairs of many classes, or of the pieces of unions.
"""
