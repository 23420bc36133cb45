"""A loopback server with the parts of the Hugging Face Hub's HTTP API and Git LFS's batch API that sharing uses."""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_loopback"
PART = 2**15  # small, so that a tiny network's weights go up in several parts
REPO = r"(?P<repo>[^/]+/[^/]+?)"
API = f"/api/models/{REPO}"


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def blob_id(content):
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()


def is_large(path):
    return path.endswith((".pt", ".png"))


class XetFile(bytes):
    """Stands for a file that Xet's storage holds, of which a hub knows only the size and this hash."""

    xet_hash = ""


class Refusal(Exception):
    def __init__(self, status, code="", **headers):
        self.reply = status, {"error": code or "Refused"}, {"X-Error-Code": code, **headers}


@dataclass
class Repo:
    private: bool
    commits: dict = field(default_factory=lambda: {"0" * 40: {".gitattributes": b"*.pt filter=lfs\n"}})
    tags: dict = field(default_factory=dict)

    def commit(self, revision):
        commit = list(self.commits)[-1] if revision in (None, "main") else self.tags.get(revision, revision)
        if commit not in self.commits:
            raise Refusal(404, "RevisionNotFound")
        return commit

    def files(self, revision="main"):
        return self.commits[self.commit(revision)]


class Hub(ThreadingHTTPServer):
    """`faults` maps a piece of "METHOD path" to a status, "cut" (half an answer), "flip" (a wrong one) or "stall"."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.reset()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def reset(self):
        self.xet_folder, self.wake = None, threading.Event()
        self.repos, self.objects, self.parts, self.faults, self.requests, self.received = {}, {}, {}, {}, [], []


class Handler(BaseHTTPRequestHandler):
    ROUTES = (
        ("POST /api/repos/create", "create"),
        ("POST /api/validate-yaml", "accept"),
        (f"GET {API}/refs", "refs"),
        (f"GET {API}/xet-(?:read|write)-token/[^/]+", "xet_token"),
        (f"GET {API}/tree/(?P<revision>[^/]+)", "tree"),
        (f"GET {API}(?:/revision/(?P<revision>[^/]+))?", "info"),
        (f"POST {API}/preupload/main", "preupload"),
        (f"POST {API}/commit/main", "commit"),
        (f"POST {API}/tag/(?P<revision>[^/]+)", "tag"),
        (f"DELETE {API}/tag/(?P<name>[^/]+)", "untag"),
        (rf"POST /{REPO}\.git/info/lfs/objects/batch", "batch"),
        (r"PUT /lfs/(?P<oid>\w+)/(?P<number>\d+)", "put_part"),
        (r"POST /lfs/(?P<oid>\w+)/complete", "complete"),
        ("POST /lfs/verify", "verify"),
        (f"(?:GET|HEAD) /{REPO}/resolve/(?P<revision>[^/]+)/(?P<path>.+)", "resolve"),
    )

    def answer(self):
        line = f"{self.command} {unquote(urlsplit(self.path).path)}"
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(line)
        self.server.received += [f"{self.path}\n{self.headers}".encode(), self.body]
        fault = next((fault for piece, fault in self.server.faults.items() if re.search(piece, line)), None)
        if fault == "stall":
            self.server.wake.wait(30)
            return
        try:
            if isinstance(fault, int):
                raise Refusal(fault, **{"Retry-After": "42"})
            status, content, headers = self.route(line)
        except Refusal as refusal:
            status, content, headers = refusal.reply
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write({"cut": content[: len(content) // 2], "flip": content[::-1]}.get(fault, content))

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = answer

    def log_message(self, *_):
        pass

    def route(self, line):
        for pattern, name in self.ROUTES:
            if found := re.fullmatch(pattern, line):
                parts = found.groupdict()
                if "repo" in parts:
                    self.name = parts["repo"]
                    repo = parts["repo"] = self.server.repos.get(self.name)
                    if not repo or ((repo.private or self.command not in ("GET", "HEAD")) and not self.signed_in):
                        raise Refusal(404 if self.signed_in else 401, "RepoNotFound")
                reply = getattr(self, name)(**parts)
                return reply if isinstance(reply, tuple) else (200, reply or {}, {})
        raise Refusal(404)

    @property
    def signed_in(self):
        return self.headers.get("Authorization") == f"Bearer {TOKEN}"

    @property
    def json(self):
        return json.loads(self.body)

    def accept(self):
        return {}

    def create(self):
        if not self.signed_in:
            raise Refusal(401)
        name = "{organization}/{name}".format(**self.json)
        reply = {"url": f"{self.server.url}/{name}"}
        if name in self.server.repos:
            return 409, reply, {}
        self.server.repos[name] = Repo(self.json.get("private") or self.json.get("visibility") == "private")
        return reply

    def info(self, repo, revision):
        siblings = [{"rfilename": path} for path in repo.files(revision)]
        return {"id": self.name, "private": repo.private, "sha": repo.commit(revision), "siblings": siblings}

    def refs(self, repo):
        def listed(kind, refs):
            return [{"name": name, "ref": f"refs/{kind}/{name}", "targetCommit": to} for name, to in refs.items()]

        branches = listed("heads", {"main": repo.commit("main")})
        return {"branches": branches, "converts": [], "tags": listed("tags", repo.tags)}

    def tree(self, repo, revision):
        entries = [{"type": "directory", "path": "configs", "oid": "0" * 40}]
        for path, content in repo.files(revision).items():
            entry = {"type": "file", "path": path, "size": len(content), "oid": blob_id(content)}
            if isinstance(content, XetFile):
                entry["xetHash"] = content.xet_hash
            elif is_large(path):
                lfs = {"oid": sha256(content), "size": len(content), "pointerSize": 130}
                entry |= {"oid": blob_id(json.dumps(lfs).encode()), "lfs": lfs}
            entries.append(entry)
        return entries

    def xet_token(self, repo):
        """Xet's client has a storage backend for tests, which is a folder."""
        grant = {"casUrl": f"local://{self.server.xet_folder}", "accessToken": "xet", "exp": 2**32}
        headers = ("X-Xet-Cas-Url", "X-Xet-Access-Token", "X-Xet-Token-Expiration")
        return 200, grant, dict(zip(headers, grant.values(), strict=True))

    def preupload(self, repo):
        large = "xet" if self.server.xet_folder else "lfs"
        modes = {file["path"]: large if is_large(file["path"]) else "regular" for file in self.json["files"]}
        return {"files": [{"path": path, "uploadMode": mode, "shouldIgnore": False} for path, mode in modes.items()]}

    def batch(self, repo):
        objects = self.json["objects"]
        for item in objects:
            if item["oid"] not in self.server.objects:
                url = f"{self.server.url}/lfs/{item['oid']}"
                parts = {str(number): f"{url}/{number}" for number in range(1, -(-item["size"] // PART) + 1)}
                upload = {"href": f"{url}/complete", "header": {"chunk_size": str(PART), **parts}}
                item["actions"] = {"upload": upload, "verify": {"href": f"{self.server.url}/lfs/verify"}}
        return {"transfer": "multipart", "objects": objects}

    def put_part(self, oid, number):
        self.server.parts[oid, int(number)] = self.body
        return 200, b"", {"ETag": sha256(self.body)}

    def complete(self, oid):
        content = b"".join(self.server.parts[oid, part["partNumber"]] for part in self.json["parts"])
        if sha256(content) != oid:
            raise Refusal(400)
        self.server.objects[oid] = content
        self.server.received.append(content)

    def verify(self):
        if len(self.server.objects.get(self.json["oid"], b"")) != self.json["size"]:
            raise Refusal(404)

    def commit(self, repo):
        files = dict(repo.files())
        for line in map(json.loads, self.body.splitlines()):
            kind, value = line["key"], line["value"]
            if kind == "file":
                files[value["path"]] = base64.b64decode(value["content"])
                self.server.received.append(files[value["path"]])
            elif kind == "lfsFile" and value["algo"] == "xet":
                files[value["path"]] = XetFile(value["size"])
                files[value["path"]].xet_hash = value["oid"]
            elif kind == "lfsFile":
                files[value["path"]] = self.server.objects[value["oid"]]
            elif kind == "deletedFile":
                del files[value["path"]]
        commit = blob_id(self.body + repo.commit("main").encode())
        repo.commits[commit] = files
        return {"commitOid": commit, "commitUrl": f"{self.server.url}/{self.name}/commit/{commit}"}

    def tag(self, repo, revision):
        if self.json["tag"] in repo.tags:
            raise Refusal(409)
        repo.tags[self.json["tag"]] = repo.commit(revision)

    def untag(self, repo, name):
        del repo.tags[name]

    def resolve(self, repo, revision, path):
        if (content := repo.files(revision).get(path)) is None:
            raise Refusal(404, "EntryNotFound")
        etag = sha256(content) if is_large(path) else blob_id(content)
        headers = {"X-Repo-Commit": repo.commit(revision), "ETag": f'"{etag}"'}
        if isinstance(content, XetFile):
            route = f"{self.server.url}/api/models/{self.name}/xet-read-token/{revision}"
            headers |= {"X-Xet-Hash": content.xet_hash, "X-Xet-Refresh-Route": route}
        return 200, content, headers
