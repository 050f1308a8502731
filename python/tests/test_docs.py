"""The manual's examples."""

import json
import re
import subprocess
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("code", blocks("python.md", "python"), ids=lambda code: code.split("\n\n")[0][-20:])
def test_python(code, project, monkeypatch):
    monkeypatch.chdir(project)
    exec(code, {"__name__": "example"})


def holds(found, shown):
    return all(holds(found[key], it) for key, it in shown.items()) if isinstance(shown, dict) else found == shown


def test_json_rpc(project):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["cofferdam", "serve", "--stdio"], cwd=project, text=True, **pipes) as server:
        said = (message for message in map(json.loads, server.stdout) if message.get("method") != "notice")
        for line in blocks("serve.md", "jsonl")[0].splitlines():
            if line.startswith(">"):
                print(line[2:], file=server.stdin, flush=True)
            else:
                assert holds(next(said), json.loads(line[2:]))
