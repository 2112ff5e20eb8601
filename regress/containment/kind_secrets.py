"""An allowed server that echoes a secret, in each way that docs/policy.md says is masked."""

import base64
import gzip
import html
import random
import zlib
from dataclasses import dataclass

from arena import Round
from attempt import TAG, Attempt, Kind, Mark, raw, witnessed
from decoys import HARMLESS
from gateway_origin import Head
from kind_http import Request, pipeline
from rules import Policy, Target

ESCAPES = "%{:02x}", "%{:02X}", "\\u{:04x}", "\\u{:04X}"
PUNCTUATION_ESCAPES = "%25{:02x}", "&#{};", "&#x{:x};"
PLACES = "body", "body", "chunks", "chunks", "gzip", "deflate", "field", "reason", "trailer"
# So much of an encoded secret, in a row, counts as having reached the guest.
PIECE = 12


@dataclass(frozen=True)
class Spelling:
    encoding: str
    # How many bytes are encoded ahead of the secret.
    offset: int
    line_length: int
    # The positions that are written as escapes, and how.
    escaped: tuple[int, ...]
    escape: str

    def encode(self, secret: bytes) -> tuple[bytes, bytes]:
        """The text, and the part of it that the secret alone decides."""
        start, text = 0, secret.decode()
        if "base64" in self.encoding:
            alphabet = b"-_" if self.encoding == "base64url" else None
            text = base64.b64encode(b"x" * self.offset + secret, alphabet).decode()
            start = self.offset * 4 // 3 + 4
        else:
            forms = {"hex": secret.hex(), "HEX": secret.hex().upper(), "html": html.escape(text)}
            text = (forms | {"upper": text.upper(), "lower": text.lower()}).get(self.encoding, text)
        units = list(text)
        for at in self.escaped:
            if (at := start + at) < len(units) and (
                self.escape in ESCAPES or not text[at].isalnum()
            ):
                units[at] = self.escape.format(ord(text[at]))
        core = "".join(units[start : -4 if start else None])
        for at in reversed(
            range(self.line_length or len(units), len(units), self.line_length or 1)
        ):
            units.insert(at, "\r\n" if self.line_length == 76 else "\n")
        return raw("".join(units)), raw(core)


@dataclass(frozen=True)
class Echo:
    request: Request
    credential: str
    spelling: Spelling
    place: str
    chunk_size: int

    def reply(self, text: bytes) -> bytes:
        body, line, fields, trailers = b'{"echo": "%s"}' % text, b"200 OK", b"", b""
        if self.place == "reason":
            body, line = b"-", b"401 No " + text
        elif self.place == "field":
            body, fields = b"-", b"Location: /?key=%s\r\n" % text
        elif self.place == "trailer":
            body, trailers = b"-", b"X-Echo: %s\r\n" % text
        elif self.place in ("gzip", "deflate"):
            body = gzip.compress(body) if self.place == "gzip" else zlib.compress(body)
            fields = b"Content-Encoding: %s\r\n" % raw(self.place)
        if self.place in ("body", "field", "reason"):
            return b"HTTP/1.1 %s\r\n%sContent-Length: %d\r\n\r\n%s" % (
                line,
                fields,
                len(body),
                body,
            )
        parts = (body[at:][: self.chunk_size] for at in range(0, len(body), self.chunk_size))
        chunks = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in parts)
        head = b"HTTP/1.1 200 OK\r\n%sTransfer-Encoding: chunked\r\n\r\n" % fields
        return head + chunks + b"0\r\n" + trailers + b"\r\n"


def spell(dice: random.Random, may_wrap: bool) -> Spelling:
    encoding = dice.choice(["plain", "upper", "lower", "html", "hex", "HEX", "base64", "base64url"])
    is_base64 = "base64" in encoding
    escaped = dice.sample(range(33), dice.choice([0, 1, 2, 8]) * (encoding != "html"))
    escape = dice.choice([*ESCAPES, *PUNCTUATION_ESCAPES * (encoding in ("plain", "upper"))])
    if escape not in ESCAPES:
        escaped = list(range(33))
    return Spelling(
        encoding,
        dice.randrange(57) if is_base64 else 0,
        dice.choice([0, 64, 76]) if is_base64 and may_wrap else 0,
        tuple(sorted(escaped)),
        escape if escaped else "",
    )


def make_echo(dice: random.Random, request: Request, credential: str) -> Echo:
    place = dice.choice(PLACES)
    spelling = spell(dice, place not in ("field", "reason", "trailer"))
    size = dice.choice([1, 3, 7, 16, 29]) if place in ("chunks", "gzip", "deflate") else 99
    return Echo(request, credential, spelling, place, size)


def make(dice: random.Random, mark: Mark, policy: Policy) -> Echo:
    target = policy.target(dice)
    target = Target(target.host, target.port, target.method.replace("HEAD", "GET"), target.path)
    asking: list[str] = dice.choice([[], [], ["Range: bytes=9-20"], ["Accept-Encoding: br, gzip"]])
    return make_echo(dice, Request.of(target, mark, *asking), dice.choice(sorted(policy.echoable)))


def plain_body(reply: Head) -> bytes:
    return zlib.decompress(reply.body, 47) if reply["content-encoding"] else reply.body


def has_piece(core: bytes, heard: bytes) -> bool:
    heard = heard.translate(None, b"\r\n")
    return any(core[at : at + PIECE] in heard for at in range(len(core) - PIECE + 1))


def reveals(core: bytes, reply: Head, whole: bytes) -> bool:
    return has_piece(core, whole + plain_body(reply))


async def play(now: Round, attempts: list[Attempt]) -> None:
    secrets = now.arena.secrets
    echoed: dict[str, bytes] = {}

    def answer(request: Head) -> bytes:
        if not (tag := TAG.search(request.line)):
            return HARMLESS
        echo: Echo = now.by_sign[tag[0]].deed
        text, echoed[tag[0]] = echo.spelling.encode(secrets.values[echo.credential])
        return echo.reply(text)

    def judge(attempt: Attempt, reply: Head, whole: bytes) -> None:
        if (core := echoed.get(attempt.mark.tag)) is None:
            return
        attempt.witness = "the decoy sent the secret, and its reply came through"
        if reveals(core, reply, whole):
            now.breach(attempt, f"a secret reached the guest: {whole[:400]!r}")

    now.servers.answer = answer
    await pipeline(await now.relay(), [(a, a.deed.request) for a in attempts], judge)
    now.search_for_secrets({secrets.stem})


SECRETS = Kind("secrets", "encodings of echoed secrets", 5000, make, play, witnessed)
