"""The tables that a log becomes, and what must hold of them."""
