"""How a step is taken: the state and the loop of each solver."""
