"""An OpenAI-compatible chat server on loopback, with scripted replies and faults."""

import json
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

Body = dict[str, Any]


@dataclass
class Reply:
    text: str = ""
    status: int = 200
    finish: str = "stop"
    code: str = "error"
    refusal: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    delay: float = 0.0
    hang_up: bool = False


def texts(body: Body) -> list[str]:
    """The text of each message."""
    contents = [message["content"] for message in body["messages"]]
    return [c if isinstance(c, str) else "".join(part.get("text", "") for part in c) for c in contents]


class FakeServer(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, answer: Callable[[Body], str | Reply]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        self.url = f"http://127.0.0.1:{self.server_address[1]}/v1"
        self.requests: list[Body] = []
        self.headers: list[dict[str, str]] = []
        self.billed: list[tuple[int, int]] = []

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, *_: object) -> None:
        """Clients that time out or are killed drop their connections."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: FakeServer

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body)
        self.server.headers.append({name.lower(): value for name, value in self.headers.items()})
        reply = self.server.answer(body) if self.path.endswith("/chat/completions") else Reply("no such path", 404)
        reply = Reply(reply) if isinstance(reply, str) else reply
        time.sleep(reply.delay)
        if reply.hang_up:
            self.close_connection = True
            return
        error = {"error": {"message": reply.text, "type": reply.code, "code": reply.code}}
        data = json.dumps(self._completion(body, reply) if reply.status == 200 else error).encode()
        self.send_response(reply.status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": str(len(data)),
            **reply.headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def _completion(self, body: Body, reply: Reply) -> Body:
        prompt = texts(body)
        read, written = sum(map(len, prompt)) // 4, len(reply.text) // 4 + 1
        self.server.billed.append((read, written))
        message = {"role": "assistant", "content": reply.text or None, "refusal": reply.refusal}
        usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
        return {
            "id": "reply",
            "object": "chat.completion",
            "created": 0,
            "model": body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": reply.finish}],
            "usage": {**usage, "prompt_tokens_details": {"cached_tokens": len(prompt[0]) // 8}},
        }

    def log_message(self, *_: object) -> None:
        pass
