"""Choosing, renaming and merging a set's classes."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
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
    stored: int  # how many classes the files have

    @classmethod
    def of_all(cls, class_names: Sequence[str]) -> Self:
        return cls(tuple(class_names), tuple((_Way({index}),) for index in range(len(class_names))), len(class_names))

    @property
    def class_of(self) -> tuple[int, ...]:
        """What each stored class becomes."""
        places = {part: index for index, ways in enumerate(self.ways) for way in ways for part in way}
        return tuple(places.get(part, 0) for part in range(self.stored))

    def unknown(self, labelled: Collection[int]) -> frozenset[int]:
        """The classes that a case does not label, given the stored ones that it does."""
        return frozenset(
            index for index, ways in enumerate(self.ways) if index and not any(way.issubset(labelled) for way in ways)
        )

    def parts_of(self, name: str) -> set[int]:
        return {part for index in self._find(name, {}) for way in self.ways[index] for part in way}

    def narrowed(self, choice: Choice, values: Mapping[int, int]) -> Self:
        """`choice` has items such as `liver`, `spleen=Milz`, `kidney=2+3` and `*`; `values` gives numbers' classes."""
        chosen: dict[str, tuple[str, list[list[int]]]] = {}
        items = self.items(choice)
        for name, parts in items:
            if name != "*":
                sources = [index for part in parts or [name] for index in self._find(part, values)]
                name = self.class_names[sources[0]] if name.isdecimal() and not parts else name
                chosen.setdefault(class_key(name), (name, []))[1].append(sources)
        used = [index for _, options in chosen.values() for index in {i for sources in options for i in sources}]
        if twice := [index for index in used if used.count(index) > 1]:
            raise ValueError(f"{self.class_names[twice[0]]} is in two classes. Put it in one.")
        classes = list(chosen.values())
        if any(name == "*" for name, _ in items):
            for index, name in enumerate(self.class_names):
                if index and index not in used:
                    chosen.setdefault(class_key(name) if class_key(name) in chosen else f"={name}", (name, []))[
                        1
                    ].append([index])
            classes = sorted(chosen.values(), key=lambda item: min(map(min, item[1])))
        if not classes:
            raise ValueError("no class is chosen. Name at least one.")
        ways = [tuple(way for sources in options for way in self._combined(sources)) for _, options in classes]
        return replace(
            self, class_names=(self.class_names[0], *(name for name, _ in classes)), ways=(self.ways[0], *ways)
        )

    def for_cases(self, labelled: Collection[frozenset[int]]) -> Self:
        """Parts that no case has together are other names for one thing, so any of them labels the class."""

        def settled(way: _Way) -> Iterable[_Way]:
            return [way] if any(way <= classes for classes in labelled) else (_Way({part}) for part in way)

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
        if re.fullmatch(r"\d+", name) and (index := self.class_of[values.get(int(name), 0)]):
            return [index]
        if sides := sides_of(name, self.class_names):
            return sides
        known = ", ".join(self.class_names[1 : _MOST_LISTED + 1]) + ", ..." * (len(self.class_names) > _MOST_LISTED + 1)
        raise ValueError(f"there is no class {name!r}. Choose from: {known}.")


def sides_of(name: str, class_names: Sequence[str]) -> list[int]:
    """The indices of `left kidney` and `right kidney`, for `kidney`. Empty unless both are there."""
    organ = None if side_of(name) else organ_of(name)
    found = {side_of(other): index for index, other in enumerate(class_names) if index and organ_of(other) == organ}
    return sorted(found.values()) if found.keys() == {"left", "right"} else []
