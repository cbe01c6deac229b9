from workbench.runs.analysis.colours import PALETTE, Colours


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


def test_two_that_got_one_colour_apart_are_parted_when_they_meet():
    colours = Colours()
    given = [colours.of([f"c{i}"])[0] for i in range(len(PALETTE) + 1)]
    assert given[0] == given[-1]
    first, last = colours.of(["c0", f"c{len(PALETTE)}"])
    assert first == given[0] != last == colours.of([f"c{len(PALETTE)}"])[0]
