"""What our HTTP requests share, and those that we set up for containerd."""

import base64


def basic_auth(username: str, password: str) -> dict[str, str]:
    login = base64.b64encode(f"{username}:{password}".encode()).decode()
    return {"Authorization": f"Basic {login}"}
