"""Pydantic AI's own checks, and an agent's run."""

import pytest
from pydantic_ai import Agent, RunContext
from pydantic_ai.workspaces import WorkspaceRef
from pydantic_ai.workspaces.conformance import WorkspaceBackendSuite

from cofferdam.pydantic_ai import CofferdamBackend, CofferdamWorkspace


class TestCofferdamBackend(WorkspaceBackendSuite):
    @pytest.fixture
    async def attach_backend(self, project):
        made = []

        def make(ref=None):
            made.append(CofferdamBackend(project, ref=ref))
            return made[-1]

        yield make
        for backend in made:
            await backend.destroy()

    @pytest.fixture
    def fresh_backend(self, attach_backend):
        return attach_backend

    @pytest.fixture
    def backend(self, fresh_backend):
        return fresh_backend()

    @pytest.fixture
    def destroy_environment(self):
        return CofferdamBackend.destroy


async def test_an_agents_tool_runs_in_the_sandbox(project):
    agent, refs = Agent("test", capabilities=[CofferdamWorkspace(project, env={"WORD": "given"})]), []

    @agent.tool
    async def look(context: RunContext) -> str:
        result = await context.workspace.run("echo $WORD ${SANDBOX:+inside}", shell=True)
        refs.append(context.workspace.ref)
        return result.stdout

    assert "given inside" in (await agent.run("Look.")).output
    await CofferdamBackend(project, ref=refs[0]).destroy()


def test_a_ref_leads_into_no_other_session(project):
    with pytest.raises(ValueError, match="not a workspace"):
        CofferdamBackend(project, ref=WorkspaceRef(provider="cofferdam", id="default"))
