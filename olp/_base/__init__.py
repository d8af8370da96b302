"""What every part uses: rows in transit, limits, argument checks, state and compiling."""
