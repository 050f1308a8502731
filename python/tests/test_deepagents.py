"""LangChain's own checks."""

import pytest
from langchain_tests.integration_tests import SandboxIntegrationTests

import cofferdam
from cofferdam.deepagents import CofferdamSandbox


class TestCofferdamSandbox(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    def sandbox(self, tmp_path_factory):
        with cofferdam.Session(tmp_path_factory.mktemp("project")) as session:
            yield CofferdamSandbox(session)


def test_the_model_hears_of_a_refusal(project):
    [(project / name).write_text("mine") for name in (".env", ".mcp.json")]
    with cofferdam.Session(project) as session:
        backend = CofferdamSandbox(session)
        assert "--allow-read" in backend.execute("cat .env").output
        assert backend.upload_files([(f"{project}/.mcp.json", b"")])[0].error == "permission_denied"
