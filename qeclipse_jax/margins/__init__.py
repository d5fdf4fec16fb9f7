"""The margin: its front door, the methods that propose, and the proof that bounds."""
