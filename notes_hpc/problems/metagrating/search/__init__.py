"""How gratings are searched: their starts, their local optimisers and the polish of `notes-plus`."""
