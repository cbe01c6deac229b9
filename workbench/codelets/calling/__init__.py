"""From a call of a codelet to a request for the engine."""
