"""Which keys are paired, under either rule."""
