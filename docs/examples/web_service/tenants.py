"""Who is calling. Put your own authentication here: all that matters is that it gives a scope."""

import secrets
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer


def read_tokens(setting: str) -> dict[str, str]:
    """Scopes by token, from ``TENANT=TOKEN,TENANT=TOKEN``."""
    scopes: dict[str, str] = {}
    for entry in setting.split(","):
        tenant, _, token = (part.strip() for part in entry.partition("="))
        if not tenant or not token or token in scopes:
            raise ValueError("Set TOKENS to TENANT=TOKEN,TENANT=TOKEN, with no token used twice.")
        scopes[token] = f"tenant:{tenant}"
    return scopes


async def _authenticate(
    request: Request, given: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]
) -> str:
    scopes: dict[str, str] = request.app.state.scopes
    for token, scope in scopes.items():
        if secrets.compare_digest(token.encode(), given.credentials.encode()):
            return scope
    raise HTTPException(401, "The token is unknown.", {"WWW-Authenticate": "Bearer"})


Scope = Annotated[str, Depends(_authenticate)]
