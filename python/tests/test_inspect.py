"""Inspect's own checks, and an evaluation."""

import os
import tempfile
from pathlib import Path

import anyio
import inspect_ai
import pytest
from conftest import live_sessions
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, solver, use_tools
from inspect_ai.tool import bash, text_editor
from inspect_ai.util import SandboxUserUnsupportedError
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

from cofferdam.inspect_ai import CofferdamConfig, CofferdamSandboxEnvironment

NEED_A_SECOND_USER = {"test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user"}
# An engine takes a minute over 50 containers, and shows nothing more with them.
SAMPLES = 50 if os.environ["COFFERDAM_SANDBOX"] == "linux" else 5


@pytest.fixture
async def sandbox_env(request):
    if request.node.originalname in NEED_A_SECOND_USER:
        reason = "a sandbox has one user"
        request.node.add_marker(pytest.mark.xfail(reason=reason, raises=SandboxUserUnsupportedError, strict=True))
    environments = await CofferdamSandboxEnvironment.sample_init("checks", None, {})
    yield environments["default"]
    await CofferdamSandboxEnvironment.sample_cleanup("checks", None, environments, False)


def test_inspects_own_editor_can_be_installed(tmp_path):
    @solver
    def edit():
        async def solve(state, generate):
            await text_editor()(command="create", path="/tmp/made", file_text="edited")
            assert await bash()("cat /tmp/made") == "edited"
            return state

        return solve

    task = inspect_ai.Task([Sample("Go.")], solver=edit(), sandbox="cofferdam")
    [log] = inspect_ai.eval(task, model="mockllm/model", log_dir=str(tmp_path), display="none")
    assert log.status == "success", log.error.message


def test_many_samples_run_at_once(tmp_path):
    arrived, most = set(), []

    @solver
    def wait_for_all():
        async def solve(state, generate):
            arrived.add(state.sample_id)
            with anyio.fail_after(300):
                while len(arrived) < SAMPLES:
                    await anyio.sleep(0.1)
            if not most:
                most.append(len(live_sessions()))
            return state

        return solve

    def reply(messages, *_):
        if messages[-1].role == "tool":
            output = ModelOutput.from_content("mockllm", messages[-1].text)
        else:
            output = ModelOutput.for_tool_call("mockllm", "bash", {"command": 'echo "$(cat *)-$WORD"'})
        # Or Inspect would download a tokenizer to count with.
        output.usage = ModelUsage()
        return output

    samples = [Sample("Go.", target=f"own{n}-given", files={f"file{n}": f"own{n}"}) for n in range(SAMPLES)]
    sandbox = ("cofferdam", CofferdamConfig.of(env={"WORD": "given"}))
    steps = [wait_for_all(), use_tools(bash()), generate()]
    task = inspect_ai.Task(samples, solver=steps, scorer=includes(), sandbox=sandbox)
    model = get_model("mockllm/model", custom_outputs=reply)
    [log] = inspect_ai.eval(task, model=model, max_samples=SAMPLES, log_dir=str(tmp_path), display="none")
    assert log.status == "success", log.error
    assert (log.results.scores[0].metrics["accuracy"].value, most) == (1, [SAMPLES])
    assert (live_sessions(), list(Path(tempfile.gettempdir()).glob("cofferdam-sample-*"))) == ([], [])
