"""Starts seerdb's Mirror, adapted to Headwater's needs: oracle_stand_in.py 11g|12c [the Mirror's options]

The first argument is the kind of password verifier. Oracle's Rust driver speaks only 12c, and seerdb's own only 11g.
"""

import functools
import re
import sys

from seerdb.common.crypto import VFR_12C_SHA2
from seerdb.server import launcher, session
from seerdb.server.backends import postgres


def with_folded_names(execute):
    """In Oracle, "ORDERS" and orders are one name."""
    return lambda backend, sql, *binds: execute(backend, re.sub(r'"([A-Z][A-Z0-9_]*)"', r"\1", sql), *binds)


for method in ("execute", "execute_many"):
    setattr(postgres.PostgresBackend, method, with_folded_names(getattr(postgres.PostgresBackend, method)))
# Debian's orafce is older than these settings, and its PostgreSQL older than IS JSON, which no test uses.
postgres._ORAFCE_SESSION_SETTINGS = ""
postgres._HELPER_FUNCTIONS_DDL = postgres._HELPER_FUNCTIONS_DDL.replace("IS JSON", "IS NOT NULL")
if sys.argv.pop(1) == "12c":
    session.make_challenge = functools.partial(session.make_challenge, verifier_type=VFR_12C_SHA2)
sys.exit(launcher.main())
