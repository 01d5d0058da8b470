from tests.envs.fixtures import cache, closed_address, local_sources  # noqa: F401
