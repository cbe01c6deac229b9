"""How everyday objects and long waits look, in a notebook and in a terminal."""
