"""Implements `rota token`."""

from rota.cli.arguments import Parser
from rota.cli.console import note, print_json
from rota.client.cluster import Cluster
from rota.model.errors import RotaError


def token(parser: Parser) -> None:
    parser.switch("--env", help="print shell lines that point Ray's job tools at this cluster")
    parser.switch("--revoke", help="make the token invalid, so that you get a new one next time")
    parser.add_argument("--user", help="revoke this user's token; only operators may")
    parser.add_json_switch()
    arguments = parser.read("rota token --revoke", 'eval "$(rota token --env)"; ray job list')
    if arguments.user and not arguments.revoke:
        parser.error("--user goes with --revoke")
    if arguments.env and (arguments.revoke or arguments.json):
        parser.error("--env cannot go with --revoke or --json")

    gateway = Cluster().gateway if arguments.revoke else Cluster().start_if_personal()
    answer = gateway.query("token", revoke=arguments.revoke, user=arguments.user)
    if arguments.json:
        print_json(answer)
    if arguments.revoke and not answer["revoked"]:
        raise RotaError(f"nothing was changed: {answer['user']} has no token")
    if arguments.json:
        return
    if arguments.revoke:
        note(f"revoked the token of {answer['user']}")
    elif not arguments.env:
        print(answer["token"])
    elif answer["web_url"] is None:
        raise RotaError("the web server is not up; `rota status` says why")
    else:
        print(f"export RAY_API_SERVER_ADDRESS='{answer['web_url']}'")
        print(f"export RAY_AUTH_MODE=token RAY_AUTH_TOKEN={answer['token']}")
