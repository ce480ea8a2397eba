"""The optimisers, and the evaluator through which they reach the physics."""
