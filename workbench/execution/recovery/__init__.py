"""Making again what was lost with a node. `engine/memory/lineage.py` has the idea."""
