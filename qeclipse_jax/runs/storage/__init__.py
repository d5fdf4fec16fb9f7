"""How a sweep is saved: its dataset, its settings, and the parts of an unfinished one."""
