"""Numbers that the search for two balls shares with the one for other sets."""

# In radians. Steps of it never bring a sine back to an earlier value, so no two attempts are alike.
GOLDEN_ANGLE = 2.4

# A witness is drawn in from its set's boundary by this many units in the last place, which cover
# the few operations that place it. Rounding its centre to the result's dtype needs further room.
WITNESS_ROOM = 16
