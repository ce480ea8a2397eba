"""Designs in and out of the product: scoring a user's files, and exporting a store's runs."""
