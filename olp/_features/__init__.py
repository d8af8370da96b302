"""What a row becomes: running scales, category codes, nonlinear features."""
