"""From the files and modules that users have to a graph."""
