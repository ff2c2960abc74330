"""Names the user of a dialect's command, who may have another name on a remote cluster."""

from rota.client.cluster import Cluster


def user_on_cluster() -> str:
    return Cluster().gateway.user
