"""Run the agent's tool calls. Whatever a tool does, the agent gets a result."""

import json
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, Self

import jsonschema

from ..core.cases import CaseInput, ToolResult
from ..core.text import clip, digest
from ..core.trajectory import ToolCall
from ..data.secrets import scrub
from ..models.journal import Journal
from .tools import Tool

MAX_RESULT_CHARS = 20_000


class Toolbox:
    """With a journal, a call is made once for a case, so that every candidate is compared on the same results."""

    def __init__(self, tools: Sequence[Tool] = (), timeout: float = 30.0, journal: Journal | None = None) -> None:
        self.tools, self._timeout, self._journal = tuple(tools), timeout, journal

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def for_queue(self, queue: str) -> list[Tool]:
        return [tool for tool in self.tools if not tool.queues or queue in tool.queues]

    def call(self, text: str, offered: Sequence[Tool], case: CaseInput) -> ToolCall:
        try:
            tool, arguments = _parse(text, offered)
        except ValueError as error:
            return ToolCall("invalid call", {}, ToolResult("failed", str(error)), malformed=True)
        if not tool.live:
            return ToolCall(tool.name, arguments, tool.run(case, arguments))
        if self._journal is None:
            return ToolCall(tool.name, arguments, self._run(tool, case, arguments))
        key = digest("tool", tool.name, arguments, case.id, case.queue, case.as_text())
        if not (record := self._journal.get(key)):
            result = self._run(tool, case, arguments)
            record = {"tool": tool.name, "status": result.status, "text": result.text, "images": result.images}
            record = self._journal.put(key, record)
        return ToolCall(tool.name, arguments, ToolResult(record["status"], record["text"], tuple(record["images"])))

    def _run(self, tool: Tool, case: CaseInput, arguments: dict[str, Any]) -> ToolResult:
        outcome: Future[ToolResult] = Future()

        def run() -> None:
            try:
                outcome.set_result(tool.run(case, arguments))
            except BaseException as error:
                outcome.set_result(ToolResult("failed", f"{type(error).__name__}: {error}"))

        threading.Thread(target=run, daemon=True).start()  # a hung tool must not keep the process alive
        try:
            result = outcome.result(self._timeout)
        except TimeoutError:
            return ToolResult("failed", f"no answer in {self._timeout:g} seconds")
        text = scrub(result.text.encode("utf-8", "replace").decode())
        return ToolResult(
            result.status, clip(text, 300 if result.status == "failed" else MAX_RESULT_CHARS), result.images
        )


def describe(tools: Sequence[Tool]) -> str:
    def arguments(tool: Tool) -> str:
        return json.dumps(tool.parameters, ensure_ascii=False) if tool.parameters.get("properties") else "none"

    return "\n".join(f"{tool.name}: {tool.description} Arguments: {arguments(tool)}" for tool in tools)


def _parse(text: str, offered: Sequence[Tool]) -> tuple[Tool, dict[str, Any]]:
    try:
        call: Any = json.loads(text) if text.lstrip().startswith("{") else {"name": text.strip()}
        name, arguments = call["name"], call.get("arguments") or {}
    except (ValueError, KeyError, RecursionError):
        raise ValueError('write {"name": "...", "arguments": {...}}') from None
    tool = next((tool for tool in offered if tool.name == name), None)
    if tool is None:
        raise ValueError(f"there is no such tool; the tools are: {', '.join(t.name for t in offered) or 'none'}")
    if not isinstance(arguments, dict):
        raise ValueError("the arguments must be a JSON object")
    if problem := next(jsonschema.Draft202012Validator(dict(tool.parameters)).iter_errors(arguments), None):
        raise ValueError(f"bad arguments for {name}: {problem.message[:200]}")
    return tool, arguments
