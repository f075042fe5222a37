"""Two DSPy adapters: tags for capable models, and a lean one for small models.

Both put stable fields first for prefix caches, replay earlier turns exactly so that a transcript only grows,
never repair or silently retry a reply, and say why a reply was unusable.
"""

import json
import re
from functools import lru_cache
from typing import Any, Literal, TypeAlias, get_args, get_origin

import dspy
import pydantic
from dspy import lm15
from dspy.adapters.base import Prompt
from dspy.clients.call_result import response_text
from dspy.clients.requests import build_request

from ..core.text import Content
from .content import Turn, as_text, message_parts
from .faults import NoAnswer
from .managed import is_local
from .profile import Style

_REFUSAL = re.compile(r"\W*(I'?m sorry|I am sorry|Sorry|I (can't|cannot|won't|am unable)|I'm (unable|not able))", re.I)
Signature: TypeAlias = Any  # a subclass of dspy.Signature


@lru_cache(maxsize=256)
def _validator(annotation: Any) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(annotation)


def _is_plain(annotation: Any) -> bool:
    return annotation is str or get_origin(annotation) is Literal


def _convert(text: str, annotation: Any) -> Any:
    text = text.strip()
    if get_origin(annotation) is Literal:
        choices = {str(choice).casefold(): choice for choice in get_args(annotation)}
        text = choices.get(text.casefold(), choices.get(text.strip("\"'`*. ").casefold(), text))
    if _is_plain(annotation) or annotation is bool:
        return _validator(annotation).validate_python(text)
    return _validator(annotation).validate_json(re.sub(r"^```\w*|```$", "", text), strict=False)


def _description(field: Any) -> str:
    text = str(field.json_schema_extra.get("desc") or "")
    return "" if text.startswith("${") else text


def one_of(choices: Any) -> str:
    """A pattern for exactly one of `choices`, in the syntax of the local engine's grammars."""
    return "(" + "|".join(re.sub(r"([\\.+*?()|\[\]{}^$])", r"\\\1", str(choice)) for choice in choices) + ")"


class _TextAdapter(dspy.Adapter):
    stable: tuple[str, ...] = ()
    separator = "\n"

    def __call__(
        self, lm: Any, lm_kwargs: dict[str, Any], signature: Signature, demos: list[Any], inputs: dict[str, Any]
    ) -> list[dict[str, Any]]:
        options = dict(lm_kwargs)
        pattern = options.pop("regex", None) or self.pattern(signature)
        if pattern and is_local(lm):
            options["regex"] = pattern
        request = build_request(lm, self.format(signature, demos, inputs), options)
        response = lm(request, rollout_id=options.get("rollout_id"))
        reply = (response_text(response) or "").encode("utf-8", "replace").decode()
        if response.finish_reason in ("length", "content_filter"):
            raise NoAnswer("cut_off" if response.finish_reason == "length" else "filtered", reply)
        if refusal := response.message.first(lm15.RefusalPart):
            raise NoAnswer("refused", refusal.text)
        try:
            return [{**self.parse(signature, reply), "reply": reply}]
        except ValueError:
            raise NoAnswer("refused" if _REFUSAL.match(reply.replace("\u2019", "'")) else "invalid", reply) from None

    def format(self, signature: Signature, demos: list[Any], inputs: dict[str, Any]) -> Prompt:
        tags = (*signature.fields, "tool_result")
        stable = [self._field(signature, name, inputs[name], tags).text for name in self.stable if inputs.get(name)]
        messages = []
        for demo in demos:
            answers = [
                self._field(signature, name, demo[name], ()).text for name in signature.output_fields if demo.get(name)
            ]
            messages += [self._question(signature, demo, tags), lm15.Message.assistant("\n".join(answers))]
        messages.append(self._question(signature, inputs, tags))
        turns: tuple[Turn, ...] = inputs.get("transcript") or ()
        for turn in turns:
            results = [self._field(signature, "tool_result", result, tags) for result in turn.results]
            messages += [lm15.Message.assistant(turn.reply), lm15.Message.user(message_parts(results, "\n"))]
        return Prompt(tuple(messages), "\n\n".join([self.preamble(signature), *stable]))

    def _question(self, signature: Signature, values: Any, tags: tuple[str, ...]) -> lm15.Message:
        names = [name for name in signature.input_fields if name not in (*self.stable, "transcript")]
        pieces = [
            self._field(signature, name, values[name], tags) for name in names if values.get(name) not in (None, "")
        ]
        return lm15.Message.user(message_parts(pieces or [Content(".")], self.separator))

    def _field(self, signature: Signature, name: str, value: Any, tags: tuple[str, ...]) -> Content:
        content = value if isinstance(value, Content) else Content(value if isinstance(value, str) else _json(value))
        return Content(self.wrap(signature, name, as_text(content.text, tags)), content.images)

    def pattern(self, signature: Signature) -> str | None:
        return None

    def preamble(self, signature: Signature) -> str:
        raise NotImplementedError

    def wrap(self, signature: Signature, name: str, text: str) -> str:
        raise NotImplementedError


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


class TagAdapter(_TextAdapter):
    """Each field stands in its own tag, and a list repeats its tag."""

    stable = ("rubric", "rules", "labels", "tools", "knowledge")
    separator = "\n\n"

    def wrap(self, signature: Signature, name: str, text: str) -> str:
        return f"<{name}>\n{text}\n</{name}>"

    def preamble(self, signature: Signature) -> str:
        return _tag_preamble(signature)

    def parse(self, signature: Signature, completion: str) -> dict[str, Any]:
        completion = completion.rpartition("</think>")[2]
        values: dict[str, Any] = {}
        found_any = False
        for name, field in signature.output_fields.items():
            texts = re.findall(rf"<{name}>((?:(?!<{name}>).)*?)</{name}>", completion, re.DOTALL)
            found_any |= bool(texts)
            if get_origin(field.annotation) is list:
                values[name] = [_convert(text, get_args(field.annotation)[0]) for text in texts if text.strip()]
            elif texts:
                values[name] = _convert(texts[-1], field.annotation)
            elif field.is_required():
                raise ValueError(f"no <{name}> in the reply")
            else:
                values[name] = field.default
        if not found_any:
            raise ValueError("no field in the reply")
        return values


@lru_cache(maxsize=64)
def _tag_preamble(signature: Signature) -> str:
    lines = []
    schemas: dict[str, str] = {}
    for name, field in signature.output_fields.items():
        many = get_origin(field.annotation) is list
        kind = get_args(field.annotation)[0] if many else field.annotation
        notes = [_description(field), "Repeat the tag for each." if many else ""]
        if get_origin(kind) is Literal:
            notes.append(f"One of: {', '.join(map(str, get_args(kind)))}.")
        elif not _is_plain(kind):
            schema = _json(_validator(kind).json_schema())
            first = schemas.setdefault(schema, name)
            notes.append(f"JSON with this schema: {schema}" if first == name else f"JSON, as for {first}.")
        lines.append(f"<{name}>{' '.join(note for note in notes if note)}</{name}>")
    return f"{signature.instructions}\n\nReply in these tags, in this order:\n" + "\n".join(lines)


class LeanAdapter(_TextAdapter):
    """For models too small to follow a format: `Name: value` lines, which the local engine enforces while decoding.

    It works for any signature whose outputs are `Literal` choices or one-line strings.
    """

    stable = ("rubric", "rules", "tools", "labels")

    def wrap(self, signature: Signature, name: str, text: str) -> str:
        if name in ("knowledge", "request"):
            return text + "\n" * (name == "knowledge")
        title = "Answer with one of" if name == "labels" else _title(name)
        return f"{title}:\n{text}" if name in ("rubric", "rules", "tools") or "\n" in text else f"{title}: {text}"

    def preamble(self, signature: Signature) -> str:
        kinds = [f.annotation for f in signature.output_fields.values() if get_origin(f.annotation) is Literal]
        choices = f"\n\nAnswer with one of: {', '.join(map(str, get_args(kinds[0])))}" if len(kinds) == 1 else ""
        return f"{signature.instructions}{choices}"

    def pattern(self, signature: Signature) -> str:
        return "\\n".join(
            f"{_title(name)}: "
            + (one_of(get_args(field.annotation)) if get_origin(field.annotation) is Literal else "[^\\n]+")
            for name, field in signature.output_fields.items()
        )

    def parse(self, signature: Signature, completion: str) -> dict[str, Any]:
        fields = signature.output_fields
        found = {name: re.findall(rf"^\W*{_title(name)}\W*?: *(.*)", completion, re.M | re.I) for name in fields}
        if not any(found.values()):
            found[next(iter(fields))] = [completion]
        values: dict[str, Any] = {}
        for name, field in fields.items():
            if get_origin(field.annotation) is list:
                values[name] = [_convert(text, get_args(field.annotation)[0]) for text in found[name]]
            elif not found[name] and field.is_required():
                raise ValueError(f"no {name} in the reply")
            else:
                values[name] = _convert(found[name][0], field.annotation) if found[name] else field.default
        return values


def _title(name: str) -> str:
    return name.replace("_", " ").capitalize()


ADAPTERS: dict[Style, _TextAdapter] = {"full": TagAdapter(), "lean": LeanAdapter()}


def ask(predict: dspy.Predict, style: Style = "full", **inputs: Any) -> dspy.Prediction:
    """Call a predictor through our adapter. Raises `NoAnswer` if the reply is unusable."""
    with dspy.context(adapter=ADAPTERS[style]):
        return predict(**inputs)
