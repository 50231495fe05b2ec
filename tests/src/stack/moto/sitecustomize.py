"""Loaded into moto_server, so that a large transaction does not outlast the functions' timeout on a slow machine."""

import copy
import gc
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

from moto.dynamodb import models

transact_write_items = models.DynamoDBBackend.transact_write_items


def transact_with_one_backup(backend, items):
    """moto backs up a whole table for each item. With one memo, it copies each table once."""
    with patch.object(models, "copy", SimpleNamespace(deepcopy=partial(copy.deepcopy, memo={}))):
        transact_write_items(backend, items)


models.DynamoDBBackend.transact_write_items = transact_with_one_backup
# moto keeps those backups for ever, so a collection pauses for seconds and frees little.
gc.disable()
