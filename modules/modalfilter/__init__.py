"""The leaky integrator."""
