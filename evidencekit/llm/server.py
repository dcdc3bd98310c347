"""A model behind an OpenAI-compatible server that the user names. No proxy is used, and no redirect followed."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import urllib3

from evidencekit.errors import InputError

_CONNECT_S = 5.0


@dataclass(frozen=True)
class Server:
    """`url` may end in `/v1` or not. Without a `name`, the server must have just one model."""

    url: str
    name: str | None = None
    timeout: float = 600.0

    def __post_init__(self) -> None:
        if not re.match(r"(?i)https?://[^/@]+(/|$)", self.url):
            raise InputError("The server's address is not a plain URL; give one such as http://localhost:8080.")

    @cached_property
    def model(self) -> str:
        if self.name:
            return self.name
        try:
            names = [str(model["id"]) for model in self._call("GET", "models")["data"] or ()]
        except (KeyError, TypeError) as error:
            raise self._foreign() from error
        if len(names) != 1:
            raise InputError(f"{self.url} has {len(names)} models ({', '.join(names[:8])}); name one with --model.")
        return names[0]

    def chat(self, system: str, user: str, schema: dict[str, Any], **sampling: float) -> str:
        """The reply, which the server is asked to hold to a JSON schema."""
        messages = [{"role": "system", "content": system}, {"role": "user", "content": user}]
        form = {"type": "json_schema", "json_schema": {"name": "answer", "strict": True, "schema": schema}}
        body = {"model": self.model, "messages": messages, "response_format": form, **sampling}
        reply = self._call("POST", "chat/completions", body)
        try:
            content, read = reply["choices"][0]["message"]["content"], (reply.get("usage") or {}).get("prompt_tokens")
        except (LookupError, TypeError) as error:
            raise self._foreign() from error
        # Some servers cut a long prompt and answer all the same. No tokenizer takes under a token a word.
        if isinstance(read, int) and 0 < read < len(re.findall(r"[^\W_]+", system + user)):
            raise InputError(f"{self.url} read only {read:,} tokens of the prompt; start it with a longer context.")
        return str(content)

    def _foreign(self) -> InputError:
        return InputError(f"{self.url} does not answer as an OpenAI-compatible server does; check the address.")

    def _call(self, method: str, path: str, body: dict[str, Any] | None = None) -> Any:
        key = os.environ.get("EVIDENCEKIT_API_KEY", "").strip()
        if not (key.isascii() and key.isprintable()):
            raise InputError("EVIDENCEKIT_API_KEY holds a character that no key has; set it again.")
        try:
            response = urllib3.request(
                method,
                f"{self.url.rstrip('/').removesuffix('/v1')}/v1/{path}",
                json=body,
                headers={"Authorization": f"Bearer {key}"} if key else {},
                timeout=urllib3.Timeout(connect=_CONNECT_S, read=self.timeout),
                retries=False,
                redirect=False,
            )
        except urllib3.exceptions.ReadTimeoutError as error:
            raise InputError(f"{self.url} gave no answer in {self.timeout:g} s; serve a smaller model.") from error
        except urllib3.exceptions.HTTPError as error:
            raise InputError(f"{self.url} cannot be reached; start the server, or correct the address.") from error
        if response.status != 200:
            said = " ".join(response.data[:300].decode(errors="replace").split())
            raise InputError(
                f"{self.url} refused the request ({response.status} {said}); check its model, its context length "
                "and EVIDENCEKIT_API_KEY."
            )
        try:
            return response.json()
        except ValueError as error:
            raise self._foreign() from error
