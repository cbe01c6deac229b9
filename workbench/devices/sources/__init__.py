"""The `files` node: arrays that stay in their files, or in another library."""
