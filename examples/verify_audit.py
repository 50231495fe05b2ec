"""Verifies an export of Countersign's audit log, by the format in docs/audit.md.

Usage: verify_audit.py EXPORT KEYFILE [CHECKPOINT]
"""

import json
import sys
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey


def verify_checkpoint(line: str, keys: list[Ed25519PublicKey]) -> tuple[int, str]:
    """Verifies the signature of the checkpoint in `line`, and returns its sequence number and hash."""
    fields = json.loads(line)
    signed = line.removesuffix(f',"signature":"{fields["signature"]}"}}')
    for key in keys:
        with suppress(InvalidSignature):
            key.verify(bytes.fromhex(fields["signature"]), signed.encode())
            return fields["checkpoint"], fields["hash"]
    raise ValueError("no key in the key file signed this checkpoint")


def verify_texts(text_line: dict[str, Any], record: dict[str, Any]) -> None:
    """Verifies that each text, and the payload unless it is truncated, matches its salted hash in `record`."""
    for pointer, (salt, text) in text_line["texts"].items():
        value: Any = record
        for token in pointer.split("/")[1:]:
            value = value[int(token) if isinstance(value, list) else token.replace("~1", "/").replace("~0", "~")]
        if value["salted_sha256"] != sha256((salt + text).encode()).hexdigest():
            raise ValueError(f"the text at {pointer} does not match the previous record")
    if (payload := text_line.get("payload")) and len(content := payload["json"].encode()) == payload["size"]:
        _, expected_hash = text_line["texts"]["/result_sha256" if "intent_id" in record else "/arguments_sha256"]
        if sha256(content).hexdigest() != json.loads(expected_hash):
            raise ValueError("the payload does not match the previous record")


def verify_export(export: Path, keys: list[Ed25519PublicKey], trusted_checkpoint: tuple[int, str] | None) -> str:
    seq = 0
    last_hash = "0" * 64
    record: dict[str, Any] = {}
    record_count = 0
    is_closed = False
    has_trusted_checkpoint = False
    with export.open(encoding="utf-8-sig") as lines:
        for line in filter(None, (line.rstrip("\n") for line in lines)):
            try:
                fields = json.loads(line)
                if is_closed:
                    raise ValueError("the line follows the closing checkpoint")
                if "texts_of" in fields:
                    verify_texts(fields, record)
                elif "checkpoint" not in fields:
                    record = fields
                    hashed = line.removesuffix(f',"hash":"{fields["hash"]}"}}')
                    if fields["seq"] != seq + 1 or sha256((last_hash + hashed).encode()).hexdigest() != fields["hash"]:
                        raise ValueError("seq or hash does not match the previous record")
                    seq += 1
                    last_hash = fields["hash"]
                    record_count += 1
                elif seq == 0:
                    seq, last_hash = verify_checkpoint(line, keys)
                elif not (is_closed := verify_checkpoint(line, keys) == (seq, last_hash)):
                    raise ValueError("the checkpoint does not match the previous record")
            except (ValueError, LookupError, TypeError) as error:
                sys.exit(f"Bad at record {seq + 1}: {error!r}")
            has_trusted_checkpoint |= trusted_checkpoint == (seq, last_hash)
    if not (record_count and is_closed):
        sys.exit(f"Bad at record {seq + 1}: the export is truncated")
    if trusted_checkpoint and not has_trusted_checkpoint:
        sys.exit(f"Bad: the export does not match the given checkpoint at record {trusted_checkpoint[0]}")
    return f"Whole: records {seq - record_count + 1} to {seq}"


if __name__ == "__main__":
    key_text, *checkpoint_texts = (Path(name).read_text("utf-8-sig").strip() for name in sys.argv[2:])
    public_keys = [Ed25519PublicKey.from_public_bytes(bytes.fromhex(key_hex)) for key_hex in key_text.split()]
    checkpoint = verify_checkpoint(checkpoint_texts[0], public_keys) if checkpoint_texts else None
    print(verify_export(Path(sys.argv[1]), public_keys, checkpoint))
