"""Translates the features and resources that a job names into those of the site's `rota.yaml`."""

from rota.client.record import Fields
from rota.model.errors import Invalid

FEATURES = "features"  # the site's resource of type `list` that features are matched against


def resource_type(name: str, site: Fields) -> str | None:
    """Returns None if the site has no resource with this name or alias."""
    kind: str | None = site["types"].get(site["aliases"].get(name, name))
    return kind


def feature_requests(expression: str, site: Fields) -> list[tuple[str, str]] | None:
    """Takes an expression such as `a&(b|c)`. Returns None if the site has no way to match it.

    A site has either one list of features, or a resource of type `flag` for each feature.
    """
    names = expression.split("&")
    if all(resource_type(name, site) == "flag" for name in names):
        return [(name, "true") for name in names]
    return [(FEATURES, expression)] if resource_type(FEATURES, site) == "list" else None


class ResourceRequests:
    """Collects the values of `--resource` for one job."""

    def __init__(self, site: Fields) -> None:
        self._site = site
        self.by_name: dict[str, str] = {}

    def add(self, name: str, value: str) -> None:
        if resource_type(name, self._site) is None:
            raise Invalid(f'rota.yaml has no resource "{name:.200}"')
        self.by_name[name] = value

    def add_features(self, expression: str) -> None:
        if (requests := feature_requests(expression, self._site)) is None:
            raise Invalid(
                f'the feature "{expression:.200}" needs rota.yaml to have a resource '
                f'"{FEATURES}" of type list, or one of type flag with the name of the feature'
            )
        for name, value in requests:
            if name == FEATURES and name in self.by_name:
                value = f"({self.by_name[name]})&({value})"
            self.by_name[name] = value
