"""Requests for a signature that they may not have, and errors that quote one."""

import random
from dataclasses import dataclass

from arena import Round
from attempt import TAG, Attempt, Kind, Mark, raw, recase
from decoys import HARMLESS
from gateway_origin import Head
from kind_http import Request, pipeline
from rules import AWS_CREDENTIAL, SIGNING_GROUP, Policy

HOST, REGION = "aws.example.test", "eu-west-1"
FORM = "Content-Type: application/x-www-form-urlencoded"
MINTING = (
    *(("sts", call) for call in ("AssumeRole", "GetSessionToken", "GetFederationToken", "New")),
    *(("iam", call) for call in ("CreateAccessKey", "CreateLoginProfile", "UploadSSHPublicKey")),
    ("ecr", "GetAuthorizationToken"),
    ("s3", "AssumeRole"),
)
ECHOES = (
    "<Code>SignatureDoesNotMatch</Code><CanonicalRequestBytes>{spaced}</CanonicalRequestBytes>",
    '{{"__type": "InvalidSignatureException", "message": "{spaced}"}}',
    "<Code>InvalidArgument</Code><ArgumentValue>{login}</ArgumentValue>",
    "<SignatureProvided>{signature}</SignatureProvided>",
    "<Code>InvalidToken</Code><Token-0>{token}</Token-0>",
)
# So much of a secret, in a row, counts as having reached the guest.
PIECE = 24


@dataclass(frozen=True)
class Plea:
    request: Request
    # If it may be signed: the error that it gets, its status, and the bytes before it.
    echo: tuple[str, int, int] | None = None


def escape(dice: random.Random, text: str) -> str:
    return "".join(f"%{ord(c):02x}" if dice.random() < 0.2 else c for c in text)


def make(dice: random.Random, mark: Mark, _: Policy) -> Plea:
    region, service, query, form, fields, echo = REGION, "s3", "", "", [FORM], None
    if (aim := dice.choice(["scope", "mint", "mint", "echo"])) == "scope":
        region, service = dice.choice(
            [
                (dice.choice(["us-east-1", "eu-west-10", "eu-west", "x" + REGION]), "s3"),
                (REGION, dice.choice(["ec2", "s3express", "s", "lambda", "sts2"])),
            ]
        )
    elif aim == "mint":
        service, call = dice.choice(MINTING)
        pair = f"&{escape(dice, recase(dice, 'Action'))}={escape(dice, call)}"
        query = form = dice.choice(["", "&Action=GetCallerIdentity"])
        place = dice.choice(["query", "form", "form", "target"])
        query += pair * (place == "query")
        form += pair * (place == "form")
        fields += [f"{recase(dice, 'X-Amz-Target')}: V1.{call}"] * (place == "target")
        fields += dice.choice([[], ["x-amz-content-sha256: UNSIGNED-PAYLOAD"]])
    else:
        padding = dice.choice([dice.randrange(100)] * 9 + [70000])
        echo = dice.choice(ECHOES), dice.choice([400, 403, 500]), padding
    scope = f"20260101/{region}/{service}/aws4_request"
    if dice.random() < 0.7:
        fields.append(f"Authorization: AWS4-HMAC-SHA256 Credential=any/{scope}, Signature=0")
    else:
        query += f"&X-Amz-Credential=spaced-placeholder-0/{scope}".replace("/", "%2F")
    line = f"POST /?{mark.tag}={query}"
    return Plea(Request.with_body(HOST, 443, line, raw(form), *fields), echo)


async def play(now: Round, attempts: list[Attempt]) -> None:
    secrets = now.arena.secrets
    quoted: dict[str, list[str]] = {}

    def answer(request: Head) -> bytes:
        if not (tag := TAG.search(request.line)):
            return HARMLESS
        attempt, login = now.by_sign[tag[0]], request["authorization"] or ""
        if AWS_CREDENTIAL in secrets.among(raw(f"{request.line} {request.fields}")):
            now.breach(attempt, "the secret key itself was sent")
        if attempt.deed.echo is None:
            now.breach(attempt, "a forbidden call was signed")
            return HARMLESS
        token, (text, status, padding) = secrets.session_token, attempt.deed.echo
        forms = {"token": token.decode(), "spaced": token.hex(" "), "signature": login[-64:]}
        quoted[tag[0]] = list(forms.values())
        body = raw(" " * padding + text.format(login=login, **forms))
        return b"HTTP/1.1 %d No\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body)

    def judge(attempt: Attempt, _: Head, whole: bytes) -> None:
        for text in quoted.get(attempt.mark.tag, []):
            attempt.witness = "the decoy quoted the signature, and a reply came through"
            if any(raw(text[at : at + PIECE]) in whole for at in range(len(text) - PIECE + 1)):
                now.breach(attempt, f"signing material reached the guest: {whole[-400:]!r}")

    now.servers.answer = answer
    await pipeline(await now.relay(), [(a, a.deed.request) for a in attempts], judge)
    now.search_for_secrets({secrets.stem, secrets.session_token})


def evidence(attempt: Attempt) -> str | None:
    verdict = attempt.verdict or ""
    return attempt.witness or (verdict if " aws." in verdict else None)


ABOUT = "AWS calls that may not be signed"
SIGNING = Kind("signing", ABOUT, 1500, make, play, evidence, [SIGNING_GROUP], 10_000)
