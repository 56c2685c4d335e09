"""The Hugging Face Hub and the host of its large files, played on 127.0.0.1."""

import hashlib
import itertools
import json
import re
from urllib.parse import parse_qs, quote, unquote, urlsplit

from servers import Web, etag

PAGE = 3


class Hub:
    """One dataset, `owner/name`. A signed URL runs out after `uses` requests."""

    def __init__(self, serve):
        self.commits, self.refs, self.signed = {}, {}, {}
        self.token, self.uses, self.signatures = None, 1000, itertools.count()
        # The seconds that each coming request is told to wait.
        self.limits = []
        self.requests, self.storage_requests = [], []
        self.storage = serve(Storage, {}, hub=self)
        self.url = serve(Api, {}, hub=self)

    def commit(self, files, ref="main"):
        commit = hashlib.sha1(repr((len(self.commits), files)).encode()).hexdigest()
        self.commits[commit], self.refs[ref] = files, commit
        return commit


class Storage(Web):
    def do_GET(self):
        self.hub.storage_requests.append(self.headers)
        signature = parse_qs(urlsplit(self.path).query)["Signature"][0]
        body, uses = self.hub.signed[signature]
        if next(uses) >= self.hub.uses:
            return self.reply(403, b"<Error><Code>AccessDenied</Code></Error>")
        self.send_contents(body, {})


class Api(Web):
    def do_GET(self):
        hub, url = self.hub, urlsplit(self.path)
        hub.requests.append((url.path, self.headers))
        if hub.limits:
            return self.reply(429, b"", {"RateLimit": f'"api";r=0;t={hub.limits.pop(0)}, "pages";r=5;t=900'})
        pattern = r"(?:/api)?/datasets/([^/]+/[^/]+)(?:/(revision|tree|resolve)/([^/]+)/?(.*))?"
        if not (asked := re.fullmatch(pattern, url.path)):
            return self.reply(404)
        repository, action, revision, path = (unquote(part or "") for part in asked.groups())
        if repository != "owner/name" or (hub.token and self.headers["Authorization"] != f"Bearer {hub.token}"):
            return self.send_error_code(404 if "Authorization" in self.headers else 401, "RepoNotFound")
        commit = hub.refs.get(revision or "main", revision)
        if commit not in hub.commits:
            return self.send_error_code(404, "RevisionNotFound")
        if action == "tree":
            return self.send_tree(hub.commits[commit], path, url)
        if action == "resolve":
            return self.resolve(commit, path)
        self.send_json({"id": repository, "sha": commit})

    def send_tree(self, files, folder, url):
        query, prefix = parse_qs(url.query), f"{folder}/" if folder else ""
        folders = {path[: slash.start()] for path in files for slash in re.finditer("/", path)}
        paths = sorted(path for path in [*files, *folders] if path.startswith(prefix))
        if not paths:
            return self.send_error_code(404, "EntryNotFound")
        recursive = query.get("recursive", ["false"])[0].lower()
        paths = [path for path in paths if recursive == "true" or "/" not in path[len(prefix) :]]
        start = int(query.get("cursor", [0])[0])
        items = [
            {"type": "file" if path in files else "directory", "path": path, "size": len(files.get(path, b""))}
            for path in paths[start : start + PAGE]
        ]
        link = f'<{self.hub.url}{url.path}?recursive={recursive}&cursor={start + PAGE}>; rel="next"'
        self.send_json([item | {"oid": "0" * 40} for item in items], {"Link": link} if paths[start + PAGE :] else {})

    def resolve(self, commit, path):
        if (body := self.hub.commits[commit].get(path)) is None:
            return self.send_error_code(404, "EntryNotFound")
        headers = {"X-Repo-Commit": commit}
        if path.endswith((".md", ".json", ".csv")):
            return self.send_contents(body, headers)
        signature = f"secret{next(self.hub.signatures)}"
        self.hub.signed[signature] = (body, itertools.count())
        location = f"{self.hub.storage}/{quote(path)}?Signature={signature}"
        self.reply(302, b"", headers | {"Location": location, "X-Linked-Size": len(body), "X-Linked-ETag": etag(body)})

    def send_json(self, value, headers=None):
        self.reply(200, json.dumps(value).encode(), {"Content-Type": "application/json", **(headers or {})})

    def send_error_code(self, status, code):
        self.reply(status, json.dumps({"error": code}).encode(), {"X-Error-Code": code})
