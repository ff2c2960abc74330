"""A request to a cluster's web server, with its user's token."""

import urllib.error
import urllib.request


def call(cluster, method, path, body=None):
    login = cluster.api.gateway.query("token")
    headers = {"Authorization": f"Bearer {login['token']}"}
    request = urllib.request.Request(login["web_url"] + path, body, headers, method=method)
    try:
        with urllib.request.urlopen(request) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
