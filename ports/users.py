"""A Workspace for a user who has no directory."""

import hmac


def user_cwd(user_id: str, secret: bytes = b"") -> str:
    """The cwd that names this user's Workspace. It need not exist.

    Any text is an id of its own: "bob/../ann", "Ann" and "ann/" are three users, and none is "ann".

    Args:
        secret: A Browser sees the Workspace's name, which is a digest of the id. With a secret it
            cannot test guesses against that. Keep the secret for as long as the memory.
    """
    if not isinstance(user_id, str):
        raise TypeError(f"a user id must be a string, not {type(user_id).__name__}")
    digest = hmac.digest(secret, user_id.encode(errors="surrogatepass"), "sha256")
    return f"/users/user-{digest.hex()[:32]}"
