"""A Django site in debug mode, with common vulnerabilities."""

# mypy: disable-error-code="import-not-found, import-untyped"

import sys

from django.conf import settings
from django.core.management import execute_from_command_line
from django.db import connection
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import path
from django.utils.html import escape

HOME = """<html><body>
<a href="/item?id=1">Item</a> <a href="/go?next=/">Back</a> <a href="/hello?name=a">Hi</a>
<form action="/search"><input name="q"></form>
<form action="/comment" method="post"><input name="text"></form>
</body></html>"""


def home(_: HttpRequest) -> HttpResponse:
    response = HttpResponse(HOME)
    response.set_cookie("basket", "7")
    return response


def search(request: HttpRequest) -> HttpResponse:
    return HttpResponse(f"<html><body>No {request.GET.get('q')}</body></html>")


def hello(request: HttpRequest) -> HttpResponse:
    return HttpResponse(f"<html><body>{escape(request.GET.get('name'))}</body></html>")


def item(request: HttpRequest) -> HttpResponse:
    with connection.cursor() as cursor:
        cursor.execute(f"select 1 where '1' = '{request.GET.get('id')}'")
        return HttpResponse(f"<html><body>{len(cursor.fetchall())}</body></html>")


def go(request: HttpRequest) -> HttpResponse:
    return HttpResponseRedirect(request.GET.get("next", "/"))


def comment(_: HttpRequest) -> HttpResponse:
    return HttpResponse("<html><body>Thanks</body></html>")


urlpatterns = [
    path("", home),
    *(path(view.__name__, view) for view in (search, hello, item, go, comment)),
]

settings.configure(
    DEBUG=True,
    SECRET_KEY="dummy",
    ROOT_URLCONF=__name__,
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
)
execute_from_command_line(sys.argv)
