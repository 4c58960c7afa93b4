"""The schemas of reading-comprehension files, and the error messages for files that fit none."""

import dataclasses
from collections.abc import Iterator
from typing import Annotated, Any, Self, TypeVar

import pydantic

from pert_lib.messages import UserError, listing
from pert_lib.tables.json_records import replace_surrogates

EXPECTED = (
    'Expected SQuAD\'s {"data": [{"paragraphs": [{"context": …, "qas": [{"id": …, "question": …, '
    '"answers": [{"text": …, "answer_start": …}]}]}]}]}, CMRC\'s own layout, or a record or a row '
    'for each question with "question", "context" and "answers".'
)


def _as_text(value: object) -> object:
    """Ids may be JSON numbers, and so are a few of CMRC's answers."""
    return str(value) if type(value) in (int, float) else value


_Text = Annotated[str, pydantic.AfterValidator(replace_surrogates)]
_TextOrNumber = Annotated[_Text, pydantic.BeforeValidator(_as_text)]


def _either(*keys: str) -> Any:
    return pydantic.Field(validation_alias=pydantic.AliasChoices(*keys))


class _Shape(pydantic.BaseModel, extra="allow"):
    """Other keys are kept, so that the log can name them."""


class Answer(_Shape):
    text: _TextOrNumber
    answer_start: int = pydantic.Field(0, gt=-(2**31), lt=2**31)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _from_bare_text(cls, value: object) -> object:
        return value if isinstance(value, dict) else {"text": value}


class Entry(_Shape):
    id: _TextOrNumber = _either("id", "query_id")
    question: _Text = _either("question", "query_text")
    answers: list[Answer] | None = None
    is_impossible: bool | None = None

    @pydantic.field_validator("answers", mode="before")
    @classmethod
    def _as_list(cls, value: object) -> object:
        if isinstance(value, dict) and isinstance(value.get("text"), list):
            # Hugging Face's data sets have a list for each key. Empty ones mean "no answer".
            size = len(value["text"])
            if any(not isinstance(x, list) or len(x) != size for x in value.values()):
                raise ValueError(f"needs lists of one length under {listing(value)}")
            rows = zip(*value.values(), strict=True)
            return [dict(zip(value, row, strict=True)) for row in rows] or [""]
        return value if value is None or isinstance(value, list) else [value]

    @pydantic.model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        if self.is_impossible and self.given_answers:
            raise ValueError("has an answer, though is_impossible is true")
        return self

    @property
    def is_left_blank(self) -> bool:
        return bool(self.answers) and not self.given_answers

    @property
    def given_answers(self) -> list[Answer]:
        answers = self.answers or []
        is_blank = not any(answer.text.strip() for answer in answers)
        return [] if is_blank and self.is_impossible is not False else answers


class _Record(Entry):
    context: _Text = _either("context", "context_text")


class _Paragraph(_Shape):
    context: _Text = _either("context", "context_text")
    qas: list[Any]


class _Article(_Shape):
    paragraphs: list[Any]


class _DataSet(_Shape):
    data: list[Any]


@dataclasses.dataclass
class Keys:
    """The keys that a file turned out to have."""

    layout: str = "JSON"
    chosen: dict[str, str] = dataclasses.field(default_factory=dict)
    ignored: dict[str, None] = dataclasses.field(default_factory=dict)


_Checked = TypeVar("_Checked", bound=_Shape)


def entries(record: Any, place: str, keys: Keys) -> Iterator[tuple[str, Entry]]:
    """Each question under a record, with its context."""

    def check(shape: type[_Checked], value: Any) -> _Checked:
        try:
            checked = shape.model_validate(value)
        except pydantic.ValidationError as error:
            raise _refusal(place, shape, value, error) from None
        keys.ignored.update(dict.fromkeys(map(repr, checked.model_extra or ())))
        return checked

    def has(value: Any, *names: str) -> bool:
        return isinstance(value, dict) and not value.keys().isdisjoint(names)

    for article in check(_DataSet, record).data if has(record, "data") else [record]:
        if has(article, "question", "query_text") and not has(article, "qas", "paragraphs"):
            keys.layout = "JSON with a record for each question"
            entry = check(_Record, article)
            keys.chosen = keys.chosen or _chosen(article)
            yield entry.context, entry
            continue
        is_article = has(article, "paragraphs")
        for value in check(_Article, article).paragraphs if is_article else [article]:
            keys.layout = "CMRC's JSON" if has(value, "context_text") else "SQuAD's JSON"
            paragraph = check(_Paragraph, value)
            for question in paragraph.qas:
                yield paragraph.context, check(Entry, question)
                keys.chosen = keys.chosen or _chosen(value | question)


def _chosen(value: dict[str, Any]) -> dict[str, str]:
    roles = {"query_id": "id", "query_text": "question", "context_text": "context"}
    return {roles.get(k, k): repr(k) for k in value if roles.get(k, k) in _Record.model_fields}


def _refusal(
    place: str, shape: type[_Shape], value: Any, error: pydantic.ValidationError
) -> UserError:
    fault = error.errors()[0]
    key = "".join(f"[{x}]" if isinstance(x, int) else f".{x}" for x in fault["loc"]).lstrip(".")
    if not isinstance(value, dict):
        return UserError(f"{place}: {repr(value)[:40]} is no JSON object. {EXPECTED}")
    if issubclass(shape, Entry):
        name = value.get("id", value.get("query_id")) or repr(value.get("question", "?"))
        place += f", question {str(name)[:60]}"
    if fault["type"] == "missing":
        found = listing(map(repr, fault["input"])) or "none"
        return UserError(f"{place}: {key!r} is missing. The keys there are {found}. {EXPECTED}")
    if fault["type"] == "value_error":
        return UserError(f"{place}: {repr(key) if key else 'it'} {fault['ctx']['error']}.")
    found = "null" if fault["input"] is None else repr(fault["input"])[:40]
    return UserError(f"{place}: {key!r} is {found}. {fault['msg']}.")
