"""The code of users' own problems: finding it, hashing it and sending it to workers."""
