"""Checks the tests' Cloud Control mock against AWS's published resource schemas.

Run it with a Python that has cfn-lint, whose package contains the schemas.
"""

import json
from importlib.resources import files

from harness import ROOT

ACCOUNT = ROOT / "crates/scanners/tests/fixtures/account.json"


def main() -> None:
    schemas = files("cfnlint") / "data" / "schemas"
    index = json.loads((schemas / "providers" / "us-east-1.json").read_text())
    account = json.loads(ACCOUNT.read_text())
    for resource_type, resources in account.items():
        schema = json.loads((schemas / "resources" / f"{index[resource_type]}.json").read_text())
        assert "read" in schema["handlers"], f"{resource_type} cannot be read"
        for resource in resources:
            pointers = [f"/properties/{name}" for name in resource]
            assert pointers[:1] == schema["primaryIdentifier"], resource_type
            assert set(resource) <= set(schema["properties"]), resource_type
            assert not set(pointers) & set(schema.get("writeOnlyProperties", [])), resource_type
    print(f"{len(account)} types agree with their schemas")


if __name__ == "__main__":
    main()
