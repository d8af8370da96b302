"""The model file, and the migrations from older formats. schema.toml describes both."""
