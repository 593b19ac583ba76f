"""Users files, and signing in with them."""

import subprocess

PASSWORD = "open sesame"
# Of PASSWORD, with Argon2's lowest costs, since a dev build takes a second for the usual ones.
CHEAP_HASH = "$argon2id$v=19$m=8,t=1,p=1$Ym9hdGhvdXNl$z7tm+cQwOr1IR8LaSyxNEA"


def users_file(folder, password_hash=CHEAP_HASH, **others):
    """Has a user named after each role, and `others` with the given lines of TOML."""
    users = {role: f'role = "{role}"' for role in ("reader", "writer", "admin")} | others
    path = folder / "users.toml"
    path.write_text("".join(f'[users.{name}]\npassword = "{password_hash}"\n{it}\n' for name, it in users.items()))
    return path


def sign_in(server, user, **options):
    return server.connect(username=user, password=PASSWORD, **options)


def self_signed(folder, *extensions):
    """A certificate for 127.0.0.1, and its key."""
    certificate, key = folder / "cert.pem", folder / "key.pem"
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "1"]
        + ["-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
        + [word for extension in extensions for word in ("-addext", extension)],
        check=True,
        capture_output=True,
    )
    return certificate, key
