"""An HTTP request's body, as JSON records or as uploaded files."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from operator import attrgetter
from types import GenericAlias
from typing import Any, NamedTuple

import msgspec
from python_multipart.multipart import parse_options_header
from starlette.datastructures import FormData, Headers, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from askew._core.arrays import DataLike
from askew._core.errors import AskewError
from askew._core.schemas import JsonObject
from askew._core.service import MAX_BODY_BYTES, HTTPError
from askew.io.readers.json_records import parse_json

MAX_FILES = 64  # Bounds one request.
BODY_NAME = "The body"  # The name of an upload that is the entire body.


class Upload(NamedTuple):
    name: str
    content: bytes


def is_json_body(body: bytes, content_type: str) -> bool:
    """Return whether `body` is JSON. For a generic type, such as curl's default, its start decides."""
    media_type = content_type.partition(";")[0].strip().lower()
    if not body or body.isspace():
        raise HTTPError(400, "The body is empty; send the data in it.")
    if media_type in ("", "text/plain", "application/x-www-form-urlencoded", "application/octet-stream"):
        return body[:100].lstrip().startswith((b"[", b"{"))
    if not media_type.endswith("json") and not media_type.startswith(
        ("text/", "image/", "multipart/form-data", "application/csv")
    ):
        raise HTTPError(
            415,
            f"The Content-Type {media_type[:60]!r} is not supported; see /openapi.json.",
        )
    return media_type.endswith("json")


def parse_records(body: bytes) -> list[JsonObject]:
    try:
        records = parse_json(body)
    except ValueError as error:
        raise HTTPError(400, f"The body is not valid JSON ({error}); send a list of objects.") from None
    if not isinstance(records, list):
        raise AskewError(
            f"The body is {describe_json_type(records)}; send a list of objects, even for one record."
        )
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise AskewError(f"Record {number:,} is {describe_json_type(record)}; send an object for each.")
    return records


class FlatRecordDecoder:
    """Decodes strict JSON records that all have the keys `names`, in under half the time of dictionaries."""

    def __init__(self, names: list[str]) -> None:
        fields = [(f"field{index}", Any, msgspec.field(name=name)) for index, name in enumerate(names)]
        self._getters, self._decoder = [attrgetter(field[0]) for field in fields], None
        with suppress(ValueError):  # msgspec refuses a key that JSON would escape.
            self._decoder = msgspec.json.Decoder(
                GenericAlias(list, msgspec.defstruct("Record", fields, gc=False))
            )

    def decode_columns(self, body: bytes) -> list[list[DataLike]] | None:
        """Return the values of each key, or None if `body` needs `parse_records`."""
        with suppress(msgspec.DecodeError, ValueError, RecursionError):
            if self._decoder:
                records = self._decoder.decode(body)
                return [[*map(getter, records)] for getter in self._getters]
        return None


def describe_json_type(value: object) -> str:
    names = {dict: "an object", list: "a list", str: "text", bool: "true or false", type(None): "null"}
    return names.get(type(value), "a number")


class _InMemoryFormParser(MultiPartParser):
    spool_max_size = MAX_BODY_BYTES  # No upload reaches the disk.
    is_complete = False  # The base class accepts a form that lacks its closing boundary.

    def on_headers_finished(self) -> None:
        # A part without a filename would be decoded as text, which corrupts images and other encodings.
        if b"filename" not in parse_options_header(self._current_part.content_disposition)[1]:
            self._current_part.content_disposition = b'form-data; name=""; filename=""'
        super().on_headers_finished()

    def on_end(self) -> None:
        self.is_complete = True


def parse_uploads(body: bytes, content_type: str) -> list[Upload]:
    """Return the parts of a multipart form, or else the body itself. Call it outside the event loop."""
    if not content_type.lstrip().lower().startswith("multipart/"):
        return [Upload(BODY_NAME, body)]
    return asyncio.run(_parse_form(body, content_type))


async def _parse_form(body: bytes, content_type: str) -> list[Upload]:
    async def stream_body() -> AsyncGenerator[bytes]:
        yield body

    parser = _InMemoryFormParser(Headers({"content-type": content_type}), stream_body(), max_files=MAX_FILES)
    try:
        form = await parser.parse()
    except MultiPartException:
        if len(parser.items) >= MAX_FILES:
            raise HTTPError(
                413, f"The form has more than the limit of {MAX_FILES} files; send it in parts."
            ) from None
        form = FormData()
    files = [file for _, file in form.multi_items() if isinstance(file, UploadFile)]
    uploads = [
        Upload(file.filename or f"file {number}", await file.read()) for number, file in enumerate(files, 1)
    ]
    await form.close()
    if not uploads or not parser.is_complete:
        raise HTTPError(
            400, "The form is malformed or holds no file; attach one, as curl -F file=@NAME does."
        )
    return uploads
