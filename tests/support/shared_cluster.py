"""The cluster that a group of tests uses in turn. See run_order.py for the groups."""

from tests.support.cluster import LiveCluster, run_rota


class SharedCluster(LiveCluster):
    """Its folder has a path that is too long for a socket, with a space and an accent."""

    def __init__(self, folder):
        super().__init__(folder / ("a long path é " * 10).strip())
        self.users_home = folder / "home"  # where jobs that come over HTTP keep their files
        self.users_home.mkdir()
        self._config = folder / "rota.yaml"
        self._config.write_text("jobs: {kill_grace: 1s}\n")

    def start(self, *others, gpus=2, memory="8G"):
        options = ["--cpus", 4, "--gpus", gpus, "--memory", memory, "--config", self._config]
        run_rota("start", *options, *others, env=self.env | {"HOME": str(self.users_home)})


class ClusterOnDemand:
    """It starts a cluster when a test needs one, and a new one after each `close`."""

    def __init__(self, tmp_path_factory, **size):
        self._tmp_path_factory, self._size = tmp_path_factory, size
        self._cluster = None

    def get(self):
        if self._cluster is None or not self._cluster.home.is_running:
            self._cluster = SharedCluster(self._tmp_path_factory.mktemp("shared"))
            self._cluster.start(**self._size)
        return self._cluster

    def close(self):
        cluster, self._cluster = self._cluster, None
        if cluster is not None:
            cluster.close()
