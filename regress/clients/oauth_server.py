"""An OAuth server on Authlib, an API that wants its tokens, and a stand-in for a GitHub App's.

Arguments: ADDRESS:PORT, a certificate, and a folder.  "settings" there is read at each request,
and each token that is given out is added to "issued".
"""

import json
import secrets
import sys
import time
from pathlib import Path
from typing import Any

import flask
import jwt
from authlib.integrations.flask_oauth2 import AuthorizationServer
from authlib.oauth2.rfc6749 import ClientMixin, grants

address, cert, folder = sys.argv[1].split(":"), Path(sys.argv[2]), Path(sys.argv[3])
app = flask.Flask(__name__)
expiries: dict[str, float] = {}


def setting(name: str) -> Any:
    return json.loads((folder / "settings").read_text())[name]


def issue(token: str, **facts: object) -> None:
    expiries[token] = time.time() + setting("life")
    with (folder / "issued").open("a") as log:
        print(json.dumps({"token": token, **facts}), file=log)


class Client(ClientMixin):  # type: ignore[misc]
    def get_allowed_scope(self, scope: str) -> str:
        return scope

    def check_client_secret(self, secret: str) -> bool:
        return bool(secret == setting("secret"))

    def check_endpoint_auth_method(self, method: str, _: str) -> bool:
        return bool(method == setting("method"))

    def check_grant_type(self, grant: str) -> bool:
        return grant == "client_credentials"


class Grant(grants.ClientCredentialsGrant):  # type: ignore[misc]
    TOKEN_ENDPOINT_AUTH_METHODS = "client_secret_basic", "client_secret_post"


app.config["OAUTH2_SCOPES_SUPPORTED"] = ["read", "write"]
server = AuthorizationServer(
    app,
    lambda name: Client() if name == "agents" else None,
    lambda token, _: issue(token["access_token"], form=flask.request.form.to_dict()),
)
server.register_grant(Grant)
server.register_token_generator(
    "default",
    lambda *_, **__: {
        "access_token": secrets.token_urlsafe(32),
        "token_type": "Bearer",
        "expires_in": setting("life"),
    },
)


def token() -> Any:
    return ("", 503) if setting("is_down") else server.create_token_response()


def installation_token() -> Any:
    proof = flask.request.headers["Authorization"].removeprefix("Bearer ")
    try:
        claims = jwt.decode(proof, setting("public_key"), ["RS256"], issuer="7")
    except jwt.PyJWTError:
        return {"message": f"not the app's: {proof}"}, 401
    assert claims["exp"] <= time.time() + 600
    issue(made := f"ghs_7_{secrets.token_urlsafe(400)}", asked=flask.request.get_json())
    end = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(expiries[made]))
    return {"token": made, "expires_at": end}, 201


def api() -> Any:
    """It echoes every token that it has ever given out."""
    kind, _, given = flask.request.headers.get("Authorization", "").partition(" ")
    login = flask.request.authorization
    if kind == "Basic" and login and login.username == "x-access-token":
        given = login.password or ""
    return list(expiries), 200 if expiries.get(given, 0) > time.time() else 401


app.add_url_rule("/token", None, token, methods=["POST"])
app.add_url_rule(
    "/v3/app/installations/42/access_tokens", None, installation_token, methods=["POST"]
)
app.add_url_rule("/api", None, api)
app.run(address[0], int(address[1]), ssl_context=(str(cert), str(cert.with_suffix(".key"))))
