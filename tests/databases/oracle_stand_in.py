"""Starts seerdb's Mirror with 12c password verifiers, the only kind that Oracle's Rust driver speaks."""

import functools
import sys

from seerdb.common.crypto import VFR_12C_SHA2
from seerdb.server import launcher, session

session.make_challenge = functools.partial(session.make_challenge, verifier_type=VFR_12C_SHA2)
sys.exit(launcher.main())
