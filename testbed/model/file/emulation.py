"""The keys that say how the emulator is to build a network and watch it."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, model_validator

from testbed.model.file.schema import TEXT, Misplaced, Section, Size, Text, Texts, also, takes

# Room for the headers, up to the largest packet that an IP network carries.
_SNAP_BYTES = range(64, 65_601)


class Fabric(Section):
    """`app` is an os-ken application in a file, and `controller` a command."""

    name: Literal["routed", "openflow"] = "routed"
    app: Text | None = None
    controller: Text | None = None

    @model_validator(mode="after")
    def _one_controller(self) -> Self:
        if self.app and self.controller:
            raise Misplaced("give either app: or controller:", "controller")
        if self.chooses_routes and self.name != "openflow":
            raise Misplaced("this goes with name: openflow", "app" if self.app else "controller")
        return self

    @property
    def chooses_routes(self) -> bool:
        """Whether they are the user's, and so unknown to the broker and the report."""
        return bool(self.app or self.controller)


class CaptureEntry(Section):
    """`snap` is kept of each packet, and `limit` of them all."""

    link: Texts
    snap: Size = 128
    limit: Size = 10**9

    @model_validator(mode="after")
    def _sensible(self) -> Self:
        if len(self.link) != 2:
            raise Misplaced("name exactly two sites, as in [bologna, geneva]", "link")
        if self.snap not in _SNAP_BYTES:
            raise Misplaced(f"keep from {_SNAP_BYTES[0]} B to {_SNAP_BYTES[-1]} B of each packet", "snap")
        return self


@takes(also({"enum": ["routed", "openflow"]}))
def _name_alone(given: Any) -> Any:
    return {"name": given} if isinstance(given, str) else given


@takes(also({"type": "array", "items": TEXT}))
def _link_alone(given: Any) -> Any:
    return {"link": given} if isinstance(given, list) else given


@takes(lambda inner: {"anyOf": [inner, inner["items"]]})
def _one_or_several(given: Any) -> Any:
    """A link is a list too."""
    return (
        given if isinstance(given, list | tuple) and all(isinstance(each, list | dict) for each in given) else [given]
    )


FabricChoice = Annotated[Fabric, BeforeValidator(_name_alone)]
Captures = Annotated[
    tuple[Annotated[CaptureEntry, BeforeValidator(_link_alone)], ...], BeforeValidator(_one_or_several)
]
