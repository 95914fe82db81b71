"""What is behind a Ring. Its writers and loaders are made from this, and adapters may use it."""

import copy
from typing import Any, Self

from .. import _core, _process
from . import _schema
from ._convert import Converter


class Attachment:
    """An open handle of the library's, and what Python knows of its ring."""

    def __init__(self, handle: _core.Ring, wanted: _schema.Schema | None = None) -> None:
        """The ring must have the nesting of `wanted`. On failure the handle is closed."""
        self.handle = handle
        try:
            self.name, self.path, described = handle.describe()
            self.schema = _schema.Schema.described(*described)
            if wanted is not None:
                self.schema.check_nesting(wanted, self.name)
            handle.warn(_process.callers_level())
        except BaseException:
            handle.close()
            raise
        self.converter = Converter(self.schema)
        _process.watch_exit()

    def for_envs(self) -> Self:
        """The same handle, with the casts for what environments return."""
        twin = copy.copy(self)
        twin.converter = Converter(self.schema, for_envs=True)
        return twin

    def field_stats(self) -> dict[str, dict[str, Any]]:
        """For each image and stack, by its name."""
        fields = {}
        for index, field in enumerate(self.schema.fields):
            if field.has_codec:
                encoding, size = self.handle.field_stats(index)
                fields[field.name] = {
                    "bytes_per_step": size,
                    "encoding": encoding,
                    "codec": field.codec,
                    "max_error": field.max_error,
                    "quality": field.quality or None,
                }
        return fields
