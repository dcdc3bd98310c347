"""A server that the user names. No proxy is used, and no redirect followed."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from json import JSONDecodeError
from typing import Any
from urllib.parse import urlencode

import urllib3

from evidencekit.errors import InputError
from evidencekit.presets import TIMEOUT_S

_CONNECT_S = 5.0
_CHAT = "an OpenAI-compatible server"


class Refused(InputError):
    """A server's answer that is not a success."""

    status: int
    said: str


@dataclass(frozen=True)
class Server:
    """`url` may end in `/v1` or not. Without a `name`, the server must have just one model."""

    url: str
    name: str | None = None
    timeout: float = TIMEOUT_S

    def __post_init__(self) -> None:
        if not re.match(r"(?i)https?://[^/@]+(/|$)", self.url):
            raise InputError("The server's address is not a plain URL; give one such as http://localhost:8080.")
        if not 0 < self.timeout < 1e6:
            raise InputError(f"--timeout is {self.timeout:g}; give the seconds to wait for an answer, such as 60.")

    @cached_property
    def model(self) -> str:
        if self.name:
            return self.name
        with self.reading(_CHAT):
            names = self.models()
        if len(names) != 1:
            raise InputError(f"{self.url} has {len(names)} models ({', '.join(names[:8])}); name one with --model.")
        return names[0]

    def models(self) -> list[str]:
        return [str(model["id"]) for model in self.call("v1/models")["data"] or ()]

    def chat(self, system: str, user: str, schema: dict[str, Any], **sampling: float) -> str:
        """The reply, which the server is asked to hold to a JSON schema."""
        messages = [{"role": "system", "content": system}, {"role": "user", "content": user}]
        form = {"type": "json_schema", "json_schema": {"name": "answer", "strict": True, "schema": schema}}
        body = {"model": self.model, "messages": messages, "response_format": form, **sampling}
        with self.reading(_CHAT):
            reply = self.call("v1/chat/completions", body)
            content, read = reply["choices"][0]["message"]["content"], (reply.get("usage") or {}).get("prompt_tokens")
        # Some servers cut a long prompt and answer all the same. No tokenizer takes under a token a word.
        if isinstance(read, int) and 0 < read < len(re.findall(r"[^\W_]+", system + user)):
            raise InputError(f"{self.url} read only {read:,} tokens of the prompt; start it with a longer context.")
        return str(content)

    @contextmanager
    def reading(self, kind: str) -> Iterator[None]:
        """Replies are picked apart inside this, so that one of another shape gets a clear error."""
        try:
            yield
        except (LookupError, TypeError, JSONDecodeError, UnicodeDecodeError) as error:
            raise InputError(f"{self.url} does not answer as {kind} does; check the address.") from error

    def call(self, path: str, body: dict[str, Any] | None = None, **query: str) -> Any:
        key = os.environ.get("EVIDENCEKIT_API_KEY", "").strip()
        if not (key.isascii() and key.isprintable()):
            raise InputError("EVIDENCEKIT_API_KEY holds a character that no key has; set it again.")
        try:
            response = urllib3.request(
                "GET" if body is None else "POST",
                f"{self.url.rstrip('/').removesuffix('/v1')}/{path}{'?' * bool(query)}{urlencode(query)}",
                json=body,
                headers={"Authorization": f"Bearer {key}"} if key else {},
                timeout=urllib3.Timeout(connect=_CONNECT_S, read=self.timeout),
                retries=False,
                redirect=False,
            )
        except urllib3.exceptions.ReadTimeoutError as error:
            raise InputError(
                f"{self.url} gave no answer in {self.timeout:g} s; raise --timeout, or serve a smaller model."
            ) from error
        except urllib3.exceptions.HTTPError as error:
            raise InputError(f"{self.url} cannot be reached; start the server, or correct the address.") from error
        if response.status != 200:
            said = " ".join(response.data[:300].decode(errors="replace").split())
            refusal = Refused(
                f"{self.url} refused the request ({response.status} {said}); check its model, its context length "
                "and EVIDENCEKIT_API_KEY."
            )
            refusal.status, refusal.said = response.status, said
            raise refusal
        return response.json()
