"""Implements `rota ray-env`."""

import shlex

from rota.cli.arguments import Parser
from rota.cli.console import print_json
from rota.client.admin import ray_variables
from rota.protocol.cluster_folder import ClusterFolder


def ray_env(parser: Parser) -> None:
    parser.describe("Only the user who started the cluster can use its Ray directly.")
    help = "make this machine's keys from a copy of the cluster's token, for `ray start`"
    parser.add_argument("--token-file", metavar="FILE", help=help)
    parser.add_json_switch()
    arguments = parser.read(
        "rota ray-env",
        'eval "$(rota ray-env)"; ray status',
        'eval "$(rota ray-env --token-file ray-token)"; ray start --address 10.0.0.1:6379',
    )

    home = ClusterFolder.find()
    if arguments.token_file is None:
        variables = ray_variables.of_running_cluster(home)
    else:
        variables = ray_variables.for_new_node(home, arguments.token_file)
    if arguments.json:
        print_json(variables)
        return
    print("unset RAY_AUTH_TOKEN")  # `rota token --env` sets it, and Ray prefers it to a file.
    for name, value in variables.items():
        print(f"export {name}={shlex.quote(value)}")
