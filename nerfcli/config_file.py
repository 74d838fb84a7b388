"""Settings from presets, YAML files and dictionaries. All become *changes*: checked values under dotted keys."""

import difflib
import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict, is_dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import yaml

from nerfcli import limits
from nerfcli.config import Config, key_types
from nerfcli.errors import UserError
from nerfcli.files import shipped

Changes = dict[str, Any]
ConfigSource = Config | Mapping[str, Any] | str | os.PathLike[str] | None

BUDGETS = ("max_steps", "max_seconds")
TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_NULL = "tag:yaml.org,2002:null"
_PLAIN_TAGS = {
    None,
    "!",
    *(f"tag:yaml.org,2002:{name}" for name in ("null", "bool", "int", "float", "str", "seq", "map")),
}


def read_config(source: ConfigSource = None, changes: Mapping[str, Any] | None = None) -> Config:
    """The settings of a preset, a YAML file, a dictionary or a Config, with `changes` on top.

    A dictionary may be nested, as the YAML is, or have dotted keys: `{"max_steps": 500, "train.appearance": True}`.
    """
    return changed(Config(), merged(changes_in("default"), changes_in(source), changes_in(changes)))


def changes_in(source: ConfigSource) -> Changes:
    """The keys that `source` sets. A Config sets those that differ from their defaults."""
    if source is None:
        return {}
    if isinstance(source, Config):
        defaults = flattened(Config())
        return {key: value for key, value in flattened(source).items() if value != defaults[key]}
    if isinstance(source, Mapping):
        return dict(_dictionary_changes(source, ""))
    if not isinstance(source, str | os.PathLike):
        raise UserError(f"The config is {source!r:.80}, but must be a Config, a dictionary, a preset's name or a file.")
    if isinstance(source, str) and source in presets():
        return _yaml_changes((shipped("configs") / f"{source}.yaml").read_bytes(), source)
    return _yaml_changes(_file_bytes(Path(source)), os.fspath(source))


def merged(*layers: Changes) -> Changes:
    """Later layers win, and one that gives either budget replaces both."""
    result: Changes = {}
    for layer in layers:
        if any(layer.get(key) is not None for key in BUDGETS):
            result |= dict.fromkeys(BUDGETS)
        result |= layer
    return result


def changed(config: Config, changes: Changes) -> Config:
    keys: dict[str, Changes] = {"": {}}
    for dotted, value in changes.items():
        section, _, key = dotted.rpartition(".")
        keys.setdefault(section, {})[key] = value
    sections = {name: replace(getattr(config, name), **values) for name, values in keys.items() if name}
    return replace(config, **keys[""], **sections)


def flattened(config: Config) -> Changes:
    values: Changes = {}
    for name, value in asdict(config).items():
        values |= {f"{name}.{key}": item for key, item in value.items()} if isinstance(value, dict) else {name: value}
    return values


def to_yaml(config: Config) -> str:
    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: Any) -> bool:
            return True

    Dumper.add_representer(
        tuple, lambda dumper, vector: dumper.represent_sequence("tag:yaml.org,2002:seq", vector, True)
    )
    return yaml.dump(asdict(config), Dumper=Dumper, sort_keys=False)


def flag_of(key: str) -> str:
    return "--" + key.replace("_", "-")


def presets() -> list[str]:
    files = shipped("configs").iterdir()
    return sorted(file.name.removesuffix(".yaml") for file in files if file.name.endswith(".yaml"))


@cache
def key_kinds() -> dict[str, type]:
    """Each dotted key, and which of bool, int, float, str and tuple its values are."""
    return {key: _plain_kind(annotation) for key, annotation in _annotations().items()}


def nearest_name(name: str, names: list[str]) -> str:
    """The likeliest meaning of a wrong key or flag, which may also lack its section or have the wrong one."""

    def last(dotted: str) -> str:
        return dotted.rpartition(".")[2].lstrip("-")

    def likeness(other: str) -> float:
        whole = difflib.SequenceMatcher(None, name[:60].lower(), other).ratio()
        return whole + 2 * difflib.SequenceMatcher(None, last(name)[:60].lower(), last(other)).ratio()

    return max(names, key=likeness)


def value_from_text(key: str, text: str | list[str]) -> Any:
    """The checked value of `key` that a flag or a YAML file spells as `text`.

    The key's type decides, not YAML's guesses, by which 1e-3 is text, 010 is eight and a folder named 4 is a number.
    """
    kind = key_kinds()[key]
    if isinstance(text, list):
        return checked(key, [_number(word) for word in text])
    if text.lower() in ("none", "null", "auto") and _may_be_automatic(key):
        return None
    if kind is str:
        return checked(key, text)
    if kind is tuple:
        return value_from_text(key, text.strip("[]() ").replace(",", " ").split())
    return checked(key, TRUTH.get(text.lower(), text) if kind is bool else _number(text))


def checked(key: str, value: Any) -> Any:
    holder: Any = changed(Config(), {key: value})
    for name in key.split("."):
        holder = getattr(holder, name)
    return holder


def _sections() -> list[str]:
    return [name for name, annotation in key_types(Config).items() if is_dataclass(annotation)]


@cache
def _annotations() -> dict[str, Any]:
    annotations: dict[str, Any] = {}
    for name, annotation in key_types(Config).items():
        inner = key_types(annotation) if name in _sections() else {"": annotation}
        annotations |= {f"{name}.{key}".rstrip("."): kind for key, kind in inner.items()}
    return annotations


def _may_be_automatic(key: str) -> bool:
    """False for a folder's name too, since that may be any word."""
    choices = get_args(_annotations()[key])
    return type(None) in choices and str not in choices


def _plain_kind(annotation: Any) -> type:
    if get_origin(annotation) is tuple:
        return tuple
    if get_origin(annotation) is Literal:
        return type(get_args(annotation)[0])
    return _plain_kind(get_args(annotation)[0]) if get_args(annotation) else annotation


def _number(text: str) -> float | str:
    try:
        return int(text) if text.lstrip("+-").isdecimal() else float(text)
    except ValueError:
        return text


def _known_key(prefix: str, name: object) -> str:
    key = prefix + str(name).replace("-", "_")
    names = [*key_kinds(), *_sections()]
    if key not in names:
        raise UserError(f"There is no setting {f'{prefix}{name}'!r:.80}. Did you mean {nearest_name(key, names)}?")
    return key


def _not_a_section(key: str) -> UserError:
    example = next(name for name in key_kinds() if name.startswith(f"{key}.")).partition(".")[2]
    return UserError(f"{key} is a section, so it must hold keys such as {example}, not a value.")


def _dictionary_changes(values: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        key = _known_key(prefix, name)
        if key in key_kinds():
            yield key, checked(key, value)
        elif isinstance(value, Mapping):
            yield from _dictionary_changes(value, f"{key}.")
        else:
            raise _not_a_section(key)


def _file_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(limits.YAML_BYTES + 1)
    except FileNotFoundError:
        names = presets()
        hint = "".join(f" Did you mean {name}?" for name in difflib.get_close_matches(path.stem[:40], names, n=1))
        raise UserError(f"The config {path} is neither a file nor a preset ({', '.join(names)}).{hint}") from None
    except OSError as error:
        raise UserError(f"Cannot read the config {path}: {error.strerror}. Name a YAML file or a preset.") from error
    if len(content) > limits.YAML_BYTES:
        raise UserError(
            f"{path} is over the limit of {limits.YAML_BYTES >> 10} KiB for a config. Is it the right file?"
        )
    return content


def _yaml_changes(content: bytes, name: str) -> Changes:
    changes: Changes = {}
    lines: dict[str, int] = {}

    def read_section(section: yaml.Node, prefix: str) -> None:
        for key_node, node in section.value:
            line = key_node.start_mark.line + 1
            try:
                key = _known_key(prefix, key_node.value if isinstance(key_node, yaml.ScalarNode) else "?")
                if key in lines:
                    raise UserError(f"{key} was set on line {lines[key]} already. Keep one of the two.")
                lines[key] = line
                if key in key_kinds():
                    changes[key] = _node_value(key, node)
                elif not isinstance(node, yaml.MappingNode) and node.tag != _NULL:
                    raise _not_a_section(key)
            except UserError as error:
                raise UserError(f"{name}, line {line}: {error}") from None
            if isinstance(node, yaml.MappingNode):
                read_section(node, f"{key}.")

    documents = _documents(content, name)
    if len(documents) > 1:
        raise UserError(f"{name} holds {len(documents)} YAML documents. Remove the --- between them.")
    for document in documents:
        if not isinstance(document, yaml.MappingNode):
            raise UserError(f"{name} is not a config: it must hold lines such as `max_steps: 1000`.")
        read_section(document, "")
    return changes


def _node_value(key: str, node: yaml.Node) -> Any:
    if isinstance(node, yaml.ScalarNode):
        return checked(key, None) if node.tag == _NULL else value_from_text(key, node.value)
    if isinstance(node, yaml.MappingNode) or not all(isinstance(item, yaml.ScalarNode) for item in node.value):
        raise UserError(f"{key} has nested keys or lists, but takes a plain value. Check the indentation.")
    return value_from_text(key, [item.value for item in node.value])


def _documents(content: bytes, name: str) -> list[yaml.Node]:
    """The file's syntax trees. No object is built from them and no alias is expanded, so neither can do harm."""
    try:
        depth = 0
        for event in yaml.parse(content, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > limits.NESTING:
                raise UserError(f"{name} is nested past the limit of {limits.NESTING} levels. A config has two.")
            if (tag := getattr(event, "tag", None)) not in _PLAIN_TAGS:
                raise UserError(f"{name} has the YAML tag {tag!r:.80}. Write a plain value instead.")
        return [node for node in yaml.compose_all(content, yaml.SafeLoader) if node.tag != _NULL]
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        remedy = "Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else "Correct it and try again."
        if "\N{NO-BREAK SPACE}".encode() in content:
            remedy = "It holds no-break spaces, as text from a web page may. Type plain spaces in their place."
        raise UserError(f"{name}{line} is not valid YAML: {error.problem or error.context:.200}. {remedy}") from error
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise UserError(f"{name} is not YAML text: {str(error).splitlines()[0]}. Save it as UTF-8.") from error
