"""Arrays and designs as people save them. Nothing here knows any physics, or runs code from a file."""
