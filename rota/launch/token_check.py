"""Checks that a Ray which somebody else has started turns away a client that has no token.

That this process got in with a token proves nothing, since an open Ray before 2.61 accepts and
ignores any token. A process cannot change its authentication, so a child makes the attempt.
"""

import os
import subprocess
import sys

from ray.exceptions import AuthenticationError

from rota.capacity import private_ray_api
from rota.model.errors import Refused

_ADMITTED, _TURNED_AWAY = 0, 3  # the child's exit codes


def require_token_authentication(address: str) -> None:
    environment = os.environ | {"RAY_AUTH_MODE": "disabled"}
    words = [sys.executable, "-P", "-m", __name__, address]
    child = subprocess.run(words, env=environment, capture_output=True, text=True, errors="replace")
    if child.returncode == _ADMITTED:
        raise Refused("anybody can use this Ray, so --shared needs RAY_AUTH_MODE=token")
    if child.returncode != _TURNED_AWAY:
        cause = "".join(child.stderr.splitlines()[-1:])
        raise Refused(f"cannot tell whether this Ray asks for a token, as --shared needs: {cause}")


def main() -> None:
    try:
        private_ray_api.versions_of_head(private_ray_api.connect_to_head(sys.argv[1]))
    except AuthenticationError:
        sys.exit(_TURNED_AWAY)


if __name__ == "__main__":
    main()
