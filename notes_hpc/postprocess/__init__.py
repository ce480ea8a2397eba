"""Work on finished designs: scoring a user's files, and exporting a store's runs."""
