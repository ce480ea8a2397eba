"""What is optimised. Nothing outside this package knows any physics."""
