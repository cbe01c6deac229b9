"""The log that the engine writes, and the tables that are made of it."""
