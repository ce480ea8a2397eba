"""A store as one page of tables and figures."""
