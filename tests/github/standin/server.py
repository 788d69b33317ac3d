"""The HTTP side: authentication, paging and planned failures, under an Enterprise base URL."""

import base64
import json
import re
import threading
import time
import traceback
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import jwt
from github.standin.api import ROUTES, Call, Listing
from github.standin.rules import Refused, published, require
from github.standin.world import APP_ID, BRANCH_REF, NAME, World

API = "/api/v3"
#: As a failure's status: close the connection without an answer.
HANG_UP = 0


@dataclass
class Failure:
    pattern: str
    status: int
    times: int
    #: The request takes effect, and only then fails.
    late: bool
    headers: dict
    message: str


class GitHub(World):
    def __init__(self, folder, public_key):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.github = self
        url = f"http://127.0.0.1:{self._server.server_port}"
        super().__init__(folder, url)
        self.api_url = url + API
        self.public_key = public_key
        #: "METHOD /path" of every request.
        self.log = []
        #: What was refused as malformed, and the stand-in's own errors. A test ends with none.
        self.complaints = []
        self._failures, self._hooks = [], []
        self._lock = threading.RLock()

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def fail(self, pattern, status, *, times=1, late=False, headers=None, message="Planned"):
        self._failures.append(Failure(pattern, status, times, late, headers or {}, message))

    def before(self, pattern, action):
        """Do `action` once, just before the next request that matches."""
        self._hooks.append((pattern, action))

    @property
    def failures_left(self):
        return sum(failure.times for failure in self._failures)

    def recover(self):
        self._failures.clear()

    def writes(self):
        harmless = r"GET |POST .*/(access_tokens|git-upload-pack|reactions)$"
        return [line for line in self.log if not re.match(harmless, line)]

    def answer(self, method, target, headers, body):
        url = urlsplit(target)
        line = f"{method} {unquote(url.path).removeprefix(API)}"
        with self._lock:
            self.log.append(line)
            for hook in [hook for hook in self._hooks if re.search(hook[0], line)]:
                self._hooks.remove(hook)
                hook[1]()
            failure = next(
                (f for f in self._failures if f.times and re.search(f.pattern, line)), None
            )
            if failure is None or failure.late:
                answer = self._attempt(method, url, headers, body)
            if failure is None:
                return answer
            failure.times -= 1
            return _json(failure.status, {"message": failure.message}, failure.headers)

    def _attempt(self, method, url, headers, body):
        try:
            if url.path.startswith(f"/{NAME}.git/"):
                return self._git(method, url, headers, body)
            return self._rest(method, url, headers, body)
        except Refused as refusal:
            if refusal.status in (400, 422):
                self.complaints.append(str(refusal))
            return _json(refusal.status, {"message": str(refusal)})
        except Exception:
            self.complaints.append(traceback.format_exc())
            return _json(400, {"message": "The stand-in failed"})

    def _git(self, method, url, headers, body):
        scheme, _, secret = headers.get("Authorization", "").partition(" ")
        require(scheme.lower() == "basic", "Authentication failed", 401)
        require(len(headers.get_all("Authorization")) == 1, "Duplicate header: Authorization", 400)
        token = base64.b64decode(secret).decode().removeprefix("x-access-token:")
        pushing = "git-receive-pack" in url.path + url.query
        self._authorize(token, "contents", write=pushing)
        path = url.path.removeprefix(f"/{NAME}.git")
        before = self.repository.tip(BRANCH_REF)
        answer = self.repository.serve(method, path, url.query, headers, body)
        if (after := self.repository.tip(BRANCH_REF)) != before:
            self.move_head(after)
        return answer

    def _rest(self, method, url, headers, body):
        require(headers["X-GitHub-Api-Version"] == "2022-11-28", "Unsupported API version", 400)
        require(url.path.startswith(API), "Not under the Enterprise base URL", 400)
        secret = headers.get("Authorization", "").partition(" ")[2]
        query = dict(parse_qsl(url.query))
        for verb, pattern, needs, function in ROUTES:
            if verb == method and (match := pattern.fullmatch(unquote(url.path)[len(API) :])):
                if needs == "jwt":
                    login = self._check_jwt(secret)
                else:
                    login = self._authorize(secret, needs, write=method != "GET")
                result = function(
                    self, Call(login, json.loads(body or "{}"), query), *match.groups()
                )
                if isinstance(result, Listing):
                    return self._page(result, url.path, query)
                return _json({"POST": 201, "DELETE": 204}.get(method, 200), result)
        raise Refused(400, f"No route for {method} {url.path}")

    def _page(self, listing, path, query):
        size, page = min(int(query.get("per_page", 30)), 100), int(query.get("page", 1))
        items = listing.items[(page - 1) * size : page * size]
        for item in items[:1]:
            published(item, listing.schema)
        headers = {}
        if page * size < len(listing.items):
            following = f"{self.api_url}{path[len(API) :]}?{urlencode(query | {'page': page + 1})}"
            headers["Link"] = f'<{following}>; rel="next"'
        return _json(200, {listing.field: items} if listing.field else items, headers)

    def _check_jwt(self, secret):
        try:
            options = {"require": ["iat", "exp"]}
            claims = jwt.decode(secret, self.public_key, ["RS256"], options, issuer=APP_ID)
        except jwt.InvalidTokenError:
            raise Refused(401, "A JSON web token could not be decoded") from None
        require(claims["exp"] <= time.time() + 600, "'Expiration time' claim is too far", 401)

    def _authorize(self, secret, permission, *, write):
        token = self.tokens.get(secret)
        require(token and token.expires > time.time(), "Bad credentials", 401)
        level = {**token.permissions, "metadata": "read"}.get(permission)
        allowed = level == "write" or (level == "read" and not write)
        require(allowed, "Resource not accessible by integration", 403)
        return token.login


def _json(status, data, headers=None):
    content = b"" if data is None else json.dumps(data).encode()
    return status, {"Content-Type": "application/json", **(headers or {})}, content


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = self.server.github.answer(self.command, self.path, self.headers, body)
        status, headers, content = answer
        if status == HANG_UP:
            self.close_connection = True
            return
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(content))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PATCH = do_DELETE = _serve

    def log_message(self, *_):
        pass
