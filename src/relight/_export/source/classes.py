"""Writing a class for each kind of block."""

import builtins
import keyword
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

from relight._export.source import forward, kinds, layout, library, names
from relight._export.source.literals import literal
from relight._export.source.patterns import as_function
from relight._export.source.program import (
    ACTIVATION,
    BUFFER,
    CONSTANT,
    PARAMETER,
    SWITCH,
    Absent,
    Block,
    Code,
    Container,
    Layer,
    Member,
    Step,
    leaves,
    present,
    structure,
    within,
)
from relight._export.source.signatures import NOTHING, Signature

_RESERVED = {"Model", "Tensor", *keyword.kwlist, *dir(builtins), *library.names()}
#: How the members that are no call of a class are made.
_OWN_KINDS = {
    ACTIVATION: "{}()",
    PARAMETER: "nn.Parameter(torch.zeros({}))",
    BUFFER: "nn.Buffer(torch.zeros({}))",
    CONSTANT: "nn.Buffer({}, persistent=False)",
    SWITCH: "{}",
}


class Classes:
    """The classes of one file, with the inner ones first and the model's last."""

    def __init__(self, model: Block) -> None:
        alike: dict[Hashable, list[Block]] = defaultdict(list)
        for block in dict.fromkeys(each for each in within(model) if isinstance(each, Block)):
            alike[block is model or structure(block)].append(block)
        self._of: dict[Block, Class] = {}
        self.all: list[Class] = []
        groups = sorted(alike.values(), key=lambda blocks: _height(blocks[0]))
        described = [kinds.described(blocks) for blocks in groups[:-1]]
        wanted = Counter(name for name, _ in described)
        wishes = [
            kinds.told_apart(name, blocks) if wanted[name] > 1 else name
            for blocks, (name, _) in zip(groups, described, strict=False)
        ]
        titles = names.numbered([f"{name}Block" if name in _RESERVED else name for name in wishes])
        for blocks, title, (_, summary) in zip(groups, [*titles, "Model"], [*described, ("", "")], strict=True):
            self.all.append(made := Class(self, blocks, title, summary))
            self._of |= dict.fromkeys(blocks, made)

    def __getitem__(self, block: Block) -> "Class":
        return self._of[block]

    def args_of(self, member: Layer | Block) -> Mapping[str, Any]:
        """Return the arguments that a module is made with."""
        if isinstance(member, Layer):
            return member.args
        at = self[member].instances.index(member)
        return {each.name: each.values[at] for each in self[member].signature.parameters}

    def defaults_of(self, member: Layer | Block) -> Mapping[str, Any]:
        """Return the defaults of its class."""
        if isinstance(member, Layer):
            return {"dtype": None} if member.kind in _OWN_KINDS else library.defaults(member.kind)
        return {each.name: each.default for each in self[member].signature.parameters if each.default is not NOTHING}


def _height(member: Member) -> int:
    member = present(member)
    return 0 if isinstance(member, Layer) else 1 + max(map(_height, member.members), default=0)


class Class:
    """One class, written after its first instance."""

    def __init__(self, classes: Classes, instances: list[Block], name: str, summary: str) -> None:
        self._classes, self.name, self.summary = classes, name, summary
        self.instances = sorted(instances, key=lambda block: sum(isinstance(each, Absent) for each in leaves(block)))
        self._block = self.instances[0]
        self._leaves = list(leaves(self._block))
        self._functions = dict(self._as_functions())
        #: The attribute that holds each of an instance's members, or nothing for one that is written as a function.
        self.attributes = self._attributes()
        self.signature = Signature(self.instances, classes.args_of, classes.defaults_of, self._flag)

    def _as_functions(self) -> Iterator[tuple[Step, str]]:
        for steps in zip(*(block.steps for block in self.instances), strict=True):
            texts = set(map(as_function, steps))
            if len(texts) == 1 and (text := texts.pop()):
                yield steps[0], text

    def _attributes(self) -> list[str]:
        members, functions = self._block.members, {step.module for step in self._functions}
        held = [member for member in members if member not in functions]
        named = [each.name for each in leaves(self._block) if _is_named(each)]
        share = 1 if self._block.role == "model" else names.MOST
        short, depth = names.shortener(named, share), len(names.shared_start(named, share))
        wishes = [
            names.identifier(self._wish(member, short(member.name), depth), names.ATTRIBUTES, "layer")
            for member in held
        ]
        found = dict(zip(held, names.numbered(wishes), strict=True))
        return [found.get(member, "") for member in members]

    def _wish(self, member: Member, name: str, depth: int) -> str:
        """Return what to call a member, given the telling part of its name and how many words its scope has."""
        block, thing = self._block, present(member)
        step = next(step for step in block.steps if member in step.members)
        if isinstance(thing, Container):
            return thing.name
        if block.role == "unit" or (isinstance(thing, Layer) and thing.kind == ACTIVATION):
            return kinds.role_of(step)
        if isinstance(thing, Layer) and not thing.weights:
            return thing.name if thing.kind == SWITCH else _plain_name(thing)
        if isinstance(thing, Block) and thing.role != "body" and (thing.role != "unit" or not name):
            is_own = len(names.words(thing.name)) > depth and block.role == "model"
            return name if is_own else names.snake_case(self._classes[thing].name).replace("squeeze_excite", "se")
        if kinds.is_residual(block) and step.inputs == block.inputs[:1] and step is not block.steps[0]:
            return (
                "shortcut"
                if any(each.text == kinds.SUM and step.outputs[0] in each.inputs for each in block.steps)
                else names.unnumbered(name)
            )
        return name if block.role in ("model", "body") else names.unnumbered(name)

    def _flag(self, at: int) -> str:
        member, members = self._leaves[at], self._block.members
        name = self.attributes[members.index(member)] if member in members else ""
        if not name:
            thing = present(member)
            name = _plain_name(thing) if isinstance(thing, Layer) else names.unnumbered(names.short(thing.name))
        return names.identifier(name, frozenset(), "layer")

    def lines(
        self, parameters: Sequence[str] | None = None, docstring: Sequence[str] = (), more: Sequence[str] = ()
    ) -> list[str]:
        """Return the class. The model's is given its inputs' names and description, and more lines for `__init__`."""
        block, indent = self._block, layout.INDENT
        found = [f"class {self.name}(nn.Module):", f'{indent}"""{self.summary}"""', ""]
        slots = iter(range(len(self._leaves)))
        made = [(name, self._made(member, slots)) for name, member in zip(self.attributes, block.members, strict=True)]
        if any(self.attributes):
            found += layout.definition("__init__", ["self", *map(str, self.signature.parameters)], "None", 1)
            found.append(f"{indent * 2}super().__init__()")
            found += [line for name, text in made if name for line in _assignment(name, text)]
            found += [*more, ""]
        attributes = dict(zip(block.members, self.attributes, strict=True))

        def filled(step: Step) -> str:
            return re.sub(r"\b_m(\d+)\b", lambda hole: f"self.{attributes[step.members[int(hole[1])]]}", step.text)

        texts = {step: self._functions.get(step) or filled(step) for step in block.steps}
        return [
            *found,
            *forward.method(block, texts, self._parameters() if parameters is None else parameters, docstring),
        ]

    def _parameters(self) -> list[str]:
        wishes = [names.identifier(value.hint, names.VARIABLES, "extra") for value in self._block.inputs]
        return names.numbered(wishes if self._block.role == "body" else ["x", *wishes[1:]])

    def _made(self, member: Member, slots: Iterator[int]) -> str:
        """Return the expression that makes a member. `slots` numbers the modules, as the signature does."""
        if isinstance(member, Container):
            items = layout.rolled([self._made(each, slots) for each in member.members])
            return f"{member.kind}({layout.as_list(items) if member.kind == 'nn.ModuleList' else ', '.join(items)})"
        at, thing = next(slots), present(member)
        assert not isinstance(thing, Container)
        text = self._call(thing, self.signature.args[at])
        return f"{text} if {self.signature.flags[at]} else nn.Identity()" if at in self.signature.flags else text

    def _call(self, member: Layer | Block, args: Mapping[str, Any]) -> str:
        usual = self._classes.defaults_of(member)
        texts = [
            f"{name}={literal(value)}" if name in usual else literal(value)
            for name, value in args.items()
            if name not in usual or value != usual[name] or isinstance(value, Code) != isinstance(usual[name], Code)
        ]
        given = ", ".join(texts)
        if isinstance(member, Block):
            return f"{self._classes[member].name}({given})"
        text = _OWN_KINDS.get(member.kind, f"{member.kind}({{}})").format(given)
        return f"{member.wrapper}({text})" if member.wrapper else text


def _is_named(member: Member) -> bool:
    return bool(member.name) and (isinstance(member, Block) or (isinstance(member, Layer) and bool(member.weights)))


def _plain_name(layer: Layer) -> str:
    """Call a layer without weights after its kind, since its own name is seldom more than that."""
    if layer.kind == CONSTANT:
        return layer.args["value"].removeprefix("torch.").partition("(")[0]
    found = re.search("Pool|Dropout|Pad|ReLU|Upsample", layer.kind)
    return ("activation" if found[0] == "ReLU" else found[0].lower()) if found else names.snake_case(layer.kind)


def _assignment(name: str, text: str) -> list[str]:
    lines = layout.statement(f"self.{name} = ", text, 2)
    if lines[1:] and (optional := re.fullmatch(r"(.*) if (\w+) else nn.Identity\(\)", text)):
        start = [f"{layout.INDENT * 2}{line}" for line in (f"self.{name} = nn.Identity()", f"if {optional[2]}:")]
        return [*start, *layout.statement(f"self.{name} = ", optional[1], 3)]
    return lines
