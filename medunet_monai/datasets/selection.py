"""Choosing, renaming and merging a set's classes."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, product
from typing import Self

from medunet_monai.class_names import class_key, match_classes, organ_of, side_of

Choice = str | Sequence[str] | Mapping[str, str | Sequence[str]]
_Way = frozenset[int]
_MOST_LISTED = 20


@dataclass(frozen=True)
class Selection:
    """Classes, background first, and the stored classes that each is made of.

    A class may be made in several ways, as where two sites name it differently. A case labels it if it labels every
    part of one way.
    """

    class_names: tuple[str, ...]
    ways: tuple[tuple[_Way, ...], ...]
    stored: tuple[str, ...]  # the classes that the files have

    @classmethod
    def of_all(cls, class_names: Sequence[str]) -> Self:
        names = tuple(class_names)
        return cls(names, tuple((_Way({index}),) for index in range(len(names))), names)

    @property
    def class_of(self) -> tuple[int, ...]:
        """What each stored class becomes."""
        places = {part: index for index, ways in enumerate(self.ways) for way in ways for part in way}
        return tuple(places.get(part, 0) for part in range(len(self.stored)))

    def unknown(self, labelled: Collection[int]) -> frozenset[int]:
        """The classes that a case does not label, given the stored ones that it does."""
        return frozenset(
            index for index, ways in enumerate(self.ways) if index and not any(way.issubset(labelled) for way in ways)
        )

    def parts_of(self, name: str) -> set[int]:
        if not (indices := self._find(name, {})):
            raise self._no_such(name)
        return {part for index in indices for way in self.ways[index] for part in way}

    def narrowed(self, choice: Choice, values: Mapping[int, int], *, skip_lacking: bool = False) -> Self:
        """`choice` has items such as `liver`, `spleen=Milz`, `kidney=2+3` and `*`; `values` gives numbers' classes."""
        items = self.items(choice)
        chosen: dict[str, list[list[int]]] = {}  # each new class, and for each of its ways the present classes in it
        spelling: dict[str, str] = {}
        for name, parts in (item for item in items if item[0] != "*"):
            found = {part: self._find(part, values) for part in parts or [name]}
            if (lacking := [part for part, indices in found.items() if not indices]) and not skip_lacking:
                raise self._no_such(lacking[0])
            if not (sources := list(chain(*found.values()))) or any(map(side_of, lacking)):
                continue  # one side is not the whole organ
            name = self.class_names[sources[0]] if name.isdecimal() and not parts else name
            chosen.setdefault(spelling.setdefault(class_key(name), name), []).append(sources)
        uses = Counter(index for options in chosen.values() for index in set(chain(*options)))
        if twice := [index for index, count in uses.items() if count > 1]:
            raise ValueError(f"{self.class_names[twice[0]]} is in two classes. Put it in one.")
        if any(name == "*" for name, _ in items):
            for index, name in enumerate(self.class_names):
                if index and index not in uses:
                    chosen.setdefault(spelling.get(class_key(name), name), []).append([index])
            chosen = dict(sorted(chosen.items(), key=lambda item: min(chain(*item[1]))))
        if not chosen:
            raise self._no_such(items[0][0] if items else "")
        ways = [tuple(chain(*map(self._combined, options))) for options in chosen.values()]
        return replace(self, class_names=(self.class_names[0], *chosen), ways=(self.ways[0], *ways))

    def for_cases(self, labelled: Collection[frozenset[int]]) -> Self:
        """Parts that no case has together are other names for one thing, so any of them labels the class."""

        def settled(way: _Way) -> Iterable[_Way]:
            two_sided = {"left", "right"} <= {side_of(self.stored[part]) for part in way}
            return [way] if two_sided or any(way <= classes for classes in labelled) else (_Way({part}) for part in way)

        return replace(self, ways=tuple(tuple(new for way in ways for new in settled(way)) for ways in self.ways))

    def _combined(self, sources: list[int]) -> list[_Way]:
        return [_Way().union(*parts) for parts in product(*(self.ways[index] for index in sources))]

    def items(self, choice: Choice) -> list[tuple[str, list[str]]]:
        """Each item's name, and the parts after its `=`."""
        if isinstance(choice, Mapping):
            return [(name, [parts] if isinstance(parts, str) else list(parts)) for name, parts in choice.items()]
        texts = [str(text) for text in (choice if isinstance(choice, list | tuple) else [choice])]
        items = []
        for text in (item for each in texts for item in self._split(each, ",")):
            name, _, parts = (text, "", "") if text in self.class_names else text.partition("=")
            if not name.strip() or ("=" in text and text not in self.class_names and not self._split(parts, "+")):
                raise ValueError(f"{text!r} is incomplete. Write it as kidney=left kidney+right kidney.")
            if not parts and len(self._split(name, "+")) > 1:
                raise ValueError(f"{text!r} needs a name. Write it as NAME={text}.")
            items.append((name.strip(), self._split(parts, "+")))
        return items

    def _split(self, text: str, separator: str) -> list[str]:
        parts = [text] if text.strip() in self.class_names else text.split(separator)
        return [part.strip() for part in parts if part.strip()]

    def _find(self, name: str, values: Mapping[int, int]) -> list[int]:
        """A class by any spelling or by its number in the files, or both sides of an organ."""
        if index := match_classes(["", name], self.class_names)[1]:
            return [index]
        if name.isdecimal() and (index := self.class_of[values.get(int(name), 0)]):
            return [index]
        return sides_of(name, self.class_names)

    def _no_such(self, name: str) -> ValueError:
        known = ", ".join(self.class_names[1 : _MOST_LISTED + 1]) + ", ..." * (len(self.class_names) > _MOST_LISTED + 1)
        return ValueError(f"there is no class {name!r}. Choose from: {known}.")


def sides_of(name: str, class_names: Sequence[str]) -> list[int]:
    """The indices of `left kidney` and `right kidney`, for `kidney`. Empty unless both are there."""
    organ = None if side_of(name) else organ_of(name)
    found = {side_of(other): index for index, other in enumerate(class_names) if index and organ_of(other) == organ}
    return sorted(found.values()) if found.keys() == {"left", "right"} else []
