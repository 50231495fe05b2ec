"""A FastAPI service: one operation is secure, and each of the others has a vulnerability."""

# mypy: disable-error-code="import-not-found, untyped-decorator"

import base64
import json
import sqlite3
from contextlib import closing
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import RedirectResponse
from fastapi.security import APIKeyQuery, HTTPAuthorizationCredentials, HTTPBearer

app = FastAPI(debug=True)
app.add_middleware(CORSMiddleware, allow_origin_regex=".*", allow_credentials=True)

Token = Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]


@app.get("/secure")
def list_secure_items(token: Token) -> list[str]:
    if token.credentials != "dummy":
        raise HTTPException(401)
    return []


@app.get("/users", dependencies=[Depends(HTTPBearer(auto_error=False))])
def list_users() -> list[dict[str, str]]:
    return [{"name": "Ada", "password": "dummy123"}]


@app.get("/orders")
def list_orders(token: Token) -> list[str]:
    try:
        claims = token.credentials.split(".")[1]
        return [json.loads(base64.urlsafe_b64decode(claims + "=="))["sub"]]
    except (IndexError, ValueError) as error:
        raise HTTPException(401) from error


@app.get("/reports", dependencies=[Depends(APIKeyQuery(name="api_key"))])
def list_reports() -> list[str]:
    return []


@app.get("/items")
def count_items(name: str) -> int:
    with closing(sqlite3.connect(":memory:")) as database:
        return len(database.execute(f"select 1 where 'a' = '{name}'").fetchall())


@app.get("/go")
def redirect_to(to: str) -> RedirectResponse:
    return RedirectResponse(to)
