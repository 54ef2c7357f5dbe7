"""Fake secrets, made at run time, and a short way through a Capture."""

import base64
import random
import string
import textwrap

from bashward.output import Capture, LiveText, Redactor


def noise(length, alphabet=string.ascii_letters + string.digits, seed=0):
    return "".join(random.Random(f"{length} {seed}").choices(alphabet, k=length))


def private_key(kind="RSA ", size=1190):
    """The lines of something shaped like a PEM key."""
    body = base64.b64encode(random.Random(size).randbytes(size)).decode()
    label = f"{kind}PRIVATE KEY-----"
    return [f"-----BEGIN {label}", *textwrap.wrap(body, 64), f"-----END {label}"]


def capture(data, *, secrets=None, patterns=(), chunk=1 << 20, max_chars=30_000, keep=8 << 20):
    data = data.encode() if isinstance(data, str) else data
    redactor = Redactor(secrets or {}, patterns)
    taking = Capture(redactor, max_chars=max_chars, keep_bytes=keep)
    for start in range(0, len(data), chunk):
        taking.feed(data[start : start + chunk])
    return taking.finish()


def shown(data, **options):
    return capture(data, **options).excerpt(30_000, None).text


def live_pieces(data, *, secrets=None, patterns=(), chunk=1 << 20):
    data = data.encode() if isinstance(data, str) else data
    pieces = []
    stream = LiveText(Redactor(secrets or {}, patterns), pieces.append)
    for start in range(0, len(data), chunk):
        stream.feed(data[start : start + chunk])
    stream.finish()
    return pieces


def followed(data, **options):
    return "".join(live_pieces(data, **options))


def leaks(secret, text, run=6):
    """The stretches of `secret` that can be read in `text`."""
    return [part for start in range(len(secret) - run + 1) if (part := secret[start : start + run]) in text]
