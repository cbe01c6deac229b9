"""The pictures of this panel."""

from workbench.views.scene import Picture

PICTURES: tuple[Picture, ...] = ()
