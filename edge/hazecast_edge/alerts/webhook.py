"""Posts an alert in a format that both Slack and ntfy accept."""

from html import escape

import msgspec

from hazecast_edge.alerts.alert_state import Alert
from hazecast_edge.net.http_client import HttpRequestError, fetch_url

# Slack reads only `text`. Without these template headers, ntfy would display the whole JSON body.
_HEADERS = {
    "Content-Type": "application/json",
    "X-Template": "yes",
    "X-Title": "{{.title}}",
    "X-Message": "{{.message}}",
}
_MAX_MESSAGE_BYTES = 4096  # ntfy's limit, which applies to the rendered message and not to the JSON body


def post_alert(url: str, alert: Alert) -> None:
    """Post `alert` to `url` and wait for the response. Raises HttpRequestError on failure."""
    message = alert.message.encode()[:_MAX_MESSAGE_BYTES].decode(errors="ignore")
    body = {name: getattr(alert, name) for name in ("format", "kind", "state", "group", "hour", "title")}
    # Escaping keeps Slack from treating a sensor named <!channel> as a mention.
    body |= {"message": message, "text": escape(f"{alert.title}\n{message}", quote=False), "mrkdwn": False}
    fetch_url(url, 0, body=msgspec.json.encode(body), headers=_HEADERS)


def describe_failure(error: HttpRequestError) -> str:
    """Return the cause and remedy without any text from `error`.

    A server can echo the secret URL in any encoding, and even the host name can be the secret.
    """
    if error.status:
        return f"its server answered HTTP {error.status}. Check the URL"
    return "there was no valid response. Check the URL's host, its certificate and the link"
