import pytest

from broker_tools import Api


@pytest.fixture
def channel(channel_to, cluster):
    """On shard 0."""
    return channel_to(cluster.urls[0])


@pytest.fixture
def api(cluster):
    """On shard 2, so that what it shows and does has crossed shards."""
    return Api(cluster, 2)
