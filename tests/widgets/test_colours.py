from workbench.views.colours import PALETTE, Colours


def test_a_codelet_keeps_its_colour_in_other_company():
    colours = Colours()
    first, second = colours.of(["potrf", "gemm"])
    new, again = colours.of(["axpy", "gemm"])
    assert again == second
    assert new not in (first, second)


def test_codelets_shown_together_differ_after_the_palette_is_used_up():
    colours = Colours()
    colours.of([f"old{i}" for i in range(len(PALETTE))])
    assert len(set(colours.of(["new", "old0", "old1", "newer"]))) == 4
