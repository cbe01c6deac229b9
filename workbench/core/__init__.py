"""What the engine is told: the nodes, the policy, and how long things take."""
