"""Between str and what a ring stores: UTF-8, padded with zeros, as NumPy's fixed-width bytes."""

from typing import Any

import numpy as np
import numpy.typing as npt


def encode(value: Any, dtype: np.dtype[Any], name: str) -> npt.NDArray[np.bytes_]:
    """One text, or a list or an array of them, in its own shape."""
    texts = np.asarray(value, object)
    encoded = [_encoded(text, dtype.itemsize, name) for text in texts.flat]
    return np.array(encoded, dtype).reshape(texts.shape)


def _encoded(text: Any, most: int, name: str) -> bytes:
    if isinstance(text, np.ndarray) and not text.ndim:
        text = text.item()
    if not isinstance(text, str | bytes):
        raise TypeError(f"{name} is text, so it must be a str, not {text!r:.80}.")
    try:
        encoded = (text.decode() if isinstance(text, bytes) else text).encode()
    except UnicodeError as error:
        raise ValueError(
            f"{name} is {text!r:.80}, which is not UTF-8 text: {error}. Decode it from its own "
            "encoding first."
        ) from None
    if b"\0" in encoded:
        raise ValueError(f"{name} has a NUL, which would end the text {text!r:.80}. Take it out.")
    if len(encoded) > most:
        raise ValueError(
            f"{name} holds {most} bytes of UTF-8, and {text!r:.80} has {len(encoded)}. Shorten it, "
            f"or declare a longer text, such as pixring.Text({len(encoded)})."
        )
    return encoded


def decode(array: Any) -> Any:
    """Stored text as an array of str objects. Any other array is left as it is."""
    if array.dtype.kind != "S":
        return array
    # Only C can have written what is not UTF-8, and none of it is lost.
    texts = [each.decode(errors="surrogateescape") for each in array.ravel().tolist()]
    return np.array(texts, object).reshape(array.shape)
