"""The picture of a run, which the widgets and the exported page share. It needs no notebook."""
