"""A problem after discretisation: its operators and their file, and the step in time. It needs no DOLFINx."""
