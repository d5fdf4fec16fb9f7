"""Reading points and labels from the tables and arrays that users save.

`reading.py` is the entry. It hands a NumPy file to `arrays.py`, and text to `delimited.py`, which
reads it through a `TextTable`. The command's flags make a `Dialect`, and `layout.py` and
`decimal_mark.py` find what they leave open. `parsing.py` and `numerals.py` read rows and cells.

Whatever was guessed or dropped is told in a list of notes for the user.
"""
