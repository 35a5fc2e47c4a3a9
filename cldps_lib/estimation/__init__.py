"""Noise levels, blurs, and the likelihoods that rank them."""
