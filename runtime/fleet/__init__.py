"""Many devices as one learner. Only the modules in `flower/` know Flower."""
