"""Captured graphs: calls that are collected once, and then launched in a few steps.

`capturing` collects the calls. `placement` gives each its node, and `groups` sorts them, so that
many tiny calls become one bundle for the engine (`on_host`) or for a device (`on_device`).
Their order, and the copies between them, are the engine's own, found in a `rehearsal`.
"""
