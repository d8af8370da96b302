"""Which pairs a block of rows meets, and the loss's gradient at their scores."""
