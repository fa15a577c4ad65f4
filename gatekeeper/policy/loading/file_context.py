"""What a file gets from the command or the include that names it: params, trust and grants."""

from typing import NamedTuple

from gatekeeper.policy.errors import Invalid, Problem, did_you_mean
from gatekeeper.policy.loading.document import Node
from gatekeeper.policy.loading.params import NAME, check_value
from gatekeeper.policy.loading.reader import Reader
from gatekeeper.policy.targets import HostPattern

INCLUDE_KEYS = ("preset", "file", "private")


class FileContext(NamedTuple):
    """The params and grants with which a file is read, and the includes that led to it."""

    where: str
    params: dict[str, str | None]  # None marks a value that is bad or left unset.
    untrusted: frozenset[str] = frozenset()
    private: tuple[HostPattern, ...] = ()
    chain: tuple[str, ...] = ()  # These are the real paths of the including files.
    included: bool = False
    spare: bool = False


def bind_params(reader: Reader, declared: Node | None, context: FileContext) -> None:
    """Gives the reader a value for each declared param, and reports missing and extra ones."""
    names = reader.values(declared, _param_name)
    reader.untrusted = context.untrusted
    who = reader.name if context.included else "this policy"
    for name in context.params:
        if name not in names and not context.spare:
            cause = f"{who} takes no param {name!r}"
            reader.problems.append(Problem(context.where, cause, did_you_mean(name, names)))
    for name in names:
        reader.params[name] = None
        if name not in context.params:
            if context.included or not declared:
                where, fix = context.where, f"Add {name}: VALUE here."
            else:
                where, fix = reader.where(declared), f"Pass --param {name}=VALUE."
            reader.problems.append(Problem(where, f"{who} needs the param {name!r}", fix))
        elif (value := context.params[name]) is not None:
            try:
                reader.params[name] = check_value(name, value)
            except Invalid as error:
                reader.problems.append(Problem(context.where, error.cause, error.fix))


def _param_name(text: str) -> str:
    if not NAME.fullmatch(text) or text in INCLUDE_KEYS:
        fix = f"Use letters, digits and '_', and none of: {', '.join(INCLUDE_KEYS)}."
        raise Invalid(f"{text!r} cannot name a param", fix)
    return text
