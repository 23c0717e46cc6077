"""Fixtures for tests that run whole jobs. Nothing here costs anything until a test asks for it."""

import pytest

pytest.register_assert_rewrite("support")


def pytest_addoption(parser):
    parser.addoption(
        "--full-size",
        action="store_true",
        help="run the longer form of the tests that have one; the Trainer's download GPT-2",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Tests share jobs within a file, or a folder that has a conftest.py, and so one worker."""
    if config.pluginmanager.hasplugin("xdist"):
        for item in items:
            shared = item.path.parent if item.path.with_name("conftest.py").exists() else item.path
            group = shared.relative_to(config.rootpath)
            item.add_marker(pytest.mark.xdist_group(str(group)))


@pytest.fixture(scope="session")
def plugin_built():
    """The compiler must not run inside a job whose memory is being measured."""
    from tierline.demo.jobs import prepare

    prepare()


@pytest.fixture(scope="module")
def runner(plugin_built):
    from support.runner import Runner

    with Runner.in_new_folder() as made:
        yield made


@pytest.fixture(scope="module")
def unprivileged_runner(plugin_built):
    from support.runner import Runner

    with Runner.in_new_folder() as made:
        made.drop_privileges()
        yield made
