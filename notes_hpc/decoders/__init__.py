"""Latent vectors to logits, and the training that learns the map."""
