import json
import sys

import adaptevo_evolve as api

from .helpers import MODEL, append, cli

SERVER = '''
import json, pathlib
from mcp.server import MCPServer
import tools

server = MCPServer("cities", log_level="ERROR")

@server.tool()
def city_tier(city: str) -> str:
    """Says whether a city is on the high-cost list."""
    with open("asked.txt", "a") as log:
        print(city, file=log)
    if city == "Omaha":
        raise RuntimeError("the list is offline")
    return "" if city == "Graz" else tools.city_tier(city)

server.run()
'''


def with_server(claims, tools=""):
    toml = (claims / "task.toml").read_text()
    start, end = toml.index("[tools.city_tier]"), toml.index("[tools.approvals]")
    (claims / "task.toml").write_text(toml[:start] + toml[end:])
    (claims / "server.py").write_text(SERVER)
    append(claims / "task.toml", f'[mcp.cities]\ncommand = {json.dumps(sys.executable)}\nargs = ["server.py"]\n{tools}')


def test_evolve_uses_a_real_mcp_server_and_asks_once_for_each_case(claims, server, tmp_path):
    with_server(claims)
    run = api.evolve(claims, MODEL, out=tmp_path / "r", api_base=server.url, evolve_rubric=False)
    assert "city_tier" in run.knowledge.for_agent("travel")
    rollouts = [json.loads(line) for line in (run.path / "trajectories.jsonl").read_text().splitlines()]
    calls = [
        (r["id"], c["status"])
        for r in rollouts
        for step in r["steps"]
        for c in step["calls"]
        if c["name"] == "city_tier"
    ]
    assert {status for _, status in calls} == {"found", "nothing_found", "failed"}
    assert len((claims / "asked.txt").read_text().splitlines()) == len(set(calls)) < len(calls)


def test_a_missing_tool_or_server_is_named(claims, tmp_path):
    with_server(claims, 'tools = ["city_teir"]')
    arguments = "evolve", claims, "--model", MODEL, "--out", tmp_path / "r"
    assert "did you mean 'city_tier'" in cli(*arguments, code=2).stderr
    (claims / "server.py").write_text("raise SystemExit")
    assert "mcp.cities: cannot reach the server" in cli(*arguments, code=2).stderr
