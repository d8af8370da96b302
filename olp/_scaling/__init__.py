"""Running scales of the columns, which let the adaptive solvers take raw rows."""
