"""An issuer of OAuth tokens and a Kerberos KDC, on loopback."""

import base64
import contextlib
import json
import os
import subprocess
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from mqtwin.sandbox.layout import free_ports
from tests.rig.platform import program, running

CLIENT_SECRET = "oauth-s3cret"
REALM = "EXAMPLE.COM"
_LOGIN = f"Basic {base64.b64encode(f'mqtwin:{CLIENT_SECRET}'.encode()).decode()}"
_LIFE_SECONDS = 600


def _text(content):
    return base64.urlsafe_b64encode(content).decode().rstrip("=")


@contextlib.contextmanager
def token_issuer(keys_file):
    """Gives its URL, and writes the key that checks its tokens."""
    key = rsa.generate_private_key(65537, 2048)
    modulus = _text(key.public_key().public_numbers().n.to_bytes(256))
    keys_file.write_text(
        json.dumps({"keys": [{"kty": "RSA", "kid": "1", "n": modulus, "e": "AQAB"}]})
    )

    class Tokens(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            now = int(time.time())
            claims = {
                "sub": "mqtwin",
                "aud": "kafka",
                "iss": "tests",
                "iat": now,
                "exp": now + _LIFE_SECONDS,
            }
            parts = ({"alg": "RS256", "kid": "1"}, claims)
            signed = ".".join(_text(json.dumps(each).encode()) for each in parts)
            signature = key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256())
            body = json.dumps({"access_token": f"{signed}.{_text(signature)}"}).encode()
            self.send_response(200 if self.headers["Authorization"] == _LOGIN else 401)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Tokens) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/token"
        finally:
            server.shutdown()


def fetch_token():
    """A `token_callback`."""
    request = urllib.request.Request(os.environ["TEST_TOKEN_URL"], b"", {"Authorization": _LOGIN})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return json.load(reply)["access_token"], time.time() + _LIFE_SECONDS


@contextlib.contextmanager
def kdc(folder):
    """Gives its krb5.conf. The folder gets kafka.keytab and mqtwin.keytab."""
    folder.mkdir()
    (port,) = free_ports(1)
    config = folder / "krb5.conf"
    config.write_text(f"""[libdefaults]
 default_realm = {REALM}
 udp_preference_limit = 1
 dns_lookup_kdc = false
 dns_canonicalize_hostname = false
 qualify_shortname = ""
 rdns = false
[realms]
 {REALM} = {{
  kdc = 127.0.0.1:{port}
  kdc_listen = 127.0.0.1:{port}
  kdc_tcp_listen = 127.0.0.1:{port}
  database_name = {folder}/principals
  key_stash_file = {folder}/stash
 }}
[logging]
 kdc = STDERR
""")
    own = {"KRB5_CONFIG": str(config), "KRB5_KDC_PROFILE": str(config)}
    steps = [["kdb5_util", "create", "-s", "-P", "master"]]
    for principal in ("kafka/localhost", "mqtwin"):
        keytab = folder / f"{principal.split('/')[0]}.keytab"
        steps += [["kadmin.local", "addprinc", "-randkey", principal]]
        steps += [["kadmin.local", "ktadd", "-k", keytab, principal]]
    for name, *arguments in steps:
        subprocess.run([program(name), *arguments], env=os.environ | own, check=True)
    with running(folder, [program("krb5kdc"), "-n"], "commencing operation", **own):
        yield config
