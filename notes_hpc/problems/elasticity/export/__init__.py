"""A structure as files: a solid, an outline and a field of densities."""
