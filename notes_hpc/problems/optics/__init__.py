"""What the optical problems share."""
