"""The check of a page. If SCREENSHOTS names a directory, each checked page is saved there."""

import os
from pathlib import Path

AXE = (Path(__file__).parent / "node_modules/axe-core/axe.min.js").read_text()
VIEWPORTS = {"wide": (1280, "light"), "narrow": (390, "dark")}


def assert_accessible(page, name):
    """Asserts, in each of VIEWPORTS, that there is no serious axe violation and no horizontal overflow."""
    for view, (width, scheme) in VIEWPORTS.items():
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        if directory := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=f"{directory}/{name}-{view}.png", full_page=True)
        page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
        page.evaluate(AXE)
        violations = [
            violation
            for violation in page.evaluate("axe.run()")["violations"]
            if violation["impact"] in ("serious", "critical")
        ]
        assert not [(violation["id"], violation["nodes"][0]["html"]) for violation in violations], (name, view)
        assert page.evaluate("document.documentElement.scrollWidth") <= width, (name, view)
        page.evaluate("document.querySelectorAll('details').forEach(details => details.open = false)")
