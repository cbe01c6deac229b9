"""Which of a C kernel's pointers together are one argument, as `a_data` and `a_indptr` are `a`."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from workbench.codelets.parameters import Parameter
from workbench.data.data_types import BUFFER_NAMES
from workbench.modes import Mode, Reducer, split


def prefix_among(names: Iterable[str], pointer: str) -> str | None:
    return max((name for name in names if pointer.startswith(f"{name}_")), key=len, default=None)


def grouped(
    own: Sequence[Parameter],
    modes: Mapping[str, Mode | Reducer],
    laid_out: Collection[str],
    others: Sequence[Sequence[Parameter]],
) -> list[Parameter]:
    """Return `own` with one parameter for each group, in the place of its first pointer.

    A group is named in the variant's modes or layouts, or is an array of another variant.
    """
    names = {parameter.name for parameter in own}
    named = {*modes, *laid_out}
    arrays = [{p.name for p in other if p.mode and not p.is_list} for other in others]
    members: dict[str, list[Parameter]] = {}
    for parameter in own:
        name, group = parameter.name, None
        if parameter.mode and name not in named:
            likely = {a for each in arrays for a in each if name[len(a) + 1 :] in BUFFER_NAMES}
            group = prefix_among((named | likely) - names, name)
        if group is None or any({group, name} <= each for each in arrays):
            group = name
        members.setdefault(group, []).append(parameter)
    return [
        parts[0] if name in names else _group(name, parts, modes.get(name))
        for name, parts in members.items()
    ]


def _group(name: str, parts: list[Parameter], given: Mode | Reducer | None) -> Parameter:
    const = all(part.const for part in parts)
    mode, reducer = split(given or (Mode.R if const else Mode.RW))
    return Parameter(
        name,
        mode,
        bool(given),
        const=const,
        written_at=next(filter(None, (part.written_at for part in parts)), None),
        read_first_at=next(filter(None, (part.read_first_at for part in parts)), None),
        reducer=reducer,
    )
